"""The files of a checkpoint on the Hugging Face hub. What is in the cache is used without asking the hub."""

from contextlib import suppress
from pathlib import Path

import huggingface_hub as hub
from huggingface_hub import errors

from dpatch.errors import InputError
from dpatch.networks.checkpoint import first_line


class Repository:
    """The first file that is found fixes the revision of the others."""

    def __init__(self, name: str, revision: str = "main") -> None:
        self.name = name
        self.revision = revision

    @property
    def source(self) -> str:
        return f"{self.name}@{self.revision}"

    def find(self, *filenames: str) -> Path | None:
        """One of these files, a cached one by preference, or None if the repository has none of them."""
        try:
            path = self._find(filenames)
        except Exception as error:  # which errors pass through depends on the version of the hub's client
            raise InputError(self._explain(error)) from error
        if path is not None:
            self.revision = path.parent.name
        return path

    def _find(self, filenames: tuple[str, ...]) -> Path | None:
        cached = {
            name: hub.try_to_load_from_cache(self.name, name, revision=self.revision) for name in filenames
        }
        for path in cached.values():
            if isinstance(path, str):
                return Path(path)
        for filename, known in cached.items():
            if known is None:  # otherwise the cache knows that there is no such file
                self._reach(filename)
                with suppress(errors.RemoteEntryNotFoundError):
                    return Path(hub.hf_hub_download(self.name, filename, revision=self.revision))
        return None

    def _reach(self, filename: str) -> None:
        """Fails at once where a download would wait and retry several times."""
        with suppress(errors.RemoteEntryNotFoundError):
            url = hub.hf_hub_url(self.name, filename, revision=self.revision)
            hub.get_hf_file_metadata(url, timeout=hub.constants.HF_HUB_ETAG_TIMEOUT)

    def _explain(self, error: Exception) -> str:
        if isinstance(error, errors.GatedRepoError):
            return (
                f"{self.name} is gated: accept its terms at {hub.constants.ENDPOINT}/{self.name}, "
                "then run `hf auth login` or set HF_TOKEN"
            )
        refused = isinstance(error, errors.HfHubHTTPError) and error.response.status_code in (401, 403, 404)
        if refused or isinstance(error, errors.HFValidationError):
            return (
                f"{self.name} is neither a folder here nor a model that the hub offers: "
                "check the spelling, or set HF_TOKEN if it is private"
            )
        return (
            f"cannot download {self.name} ({first_line(error)}): try again when online, or run "
            f"`hf download {self.name} --local-dir FOLDER` on another machine and give that folder"
        )
