"""The files of one store, on a local disk or behind an fsspec URL."""

import contextlib
import errno
import json
import os
import secrets
import shutil
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

import fsspec
import numpy as np
import xxhash

from dpatch.errors import StoreError

Location = str | os.PathLike[str]


def as_json(value: Any) -> bytes:
    """One spelling for each value, so that it can be checksummed."""
    return json.dumps(value, sort_keys=True, separators=(",", ":")).encode()


def digest(*values: Any) -> str:
    """A key that changes with any of the values, which must be plain data."""
    return xxhash.xxh3_128_hexdigest(as_json(values))


@dataclass(frozen=True)
class Store:
    url: str  # an absolute path, or a URL

    @staticmethod
    def at(location: Location) -> "Store":
        text = os.fspath(location).removeprefix("file://")
        return Store(text.rstrip("/") if "://" in text else Path(text).expanduser().resolve().as_posix())

    def __str__(self) -> str:
        return self.url

    @property
    def is_local(self) -> bool:
        return "://" not in self.url

    @property
    def system(self) -> Any:
        if self.is_local:
            return fsspec.filesystem("file")
        try:
            return fsspec.url_to_fs(self.url, use_listings_cache=False)[0]
        except (ImportError, ValueError) as error:
            raise StoreError(
                f"cannot open {self}: {error}; for s3://, install dpatch with its extra s3"
            ) from None

    def path(self, name: str = "") -> str:
        return f"{self.url}/{name}" if name else self.url

    @contextlib.contextmanager
    def _reporting(self, action: str, name: str, mend: str) -> Iterator[None]:
        try:
            yield
        except StoreError:
            raise
        except Exception as error:
            # The client of an object store has errors of its own, for missing keys or a silent server.
            if self.is_local and not isinstance(error, OSError):
                raise
            cause = " ".join(str(getattr(error, "strerror", None) or error).split())
            mend = mend if self.is_local else "check the bucket, the endpoint and the keys"
            raise StoreError(f"cannot {action} {self.path(name)}: {cause}; {mend}") from None

    def exists(self, name: str = "") -> bool:
        with self._reporting("read", name, "check its permissions"):
            return self.system.exists(self.path(name))

    def read(self, name: str) -> bytes | None:
        """None if there is no such file."""
        with self._reporting("read", name, "check its permissions"):
            try:
                return self.system.cat_file(self.path(name))
            except (FileNotFoundError, NotADirectoryError):
                return None

    def read_json(self, name: str) -> Any:
        """None if the file is missing or torn."""
        try:
            return json.loads(self.read(name) or b"")
        except ValueError:
            return None

    def read_ranges(self, name: str, ranges: Sequence[tuple[int, int]]) -> list[Any]:
        """A writable buffer for each range of bytes; short, or empty, where the file is."""
        if not self.is_local:
            starts, stops = map(list, zip(*ranges, strict=True))
            with self._reporting("read", name, LOST):
                paths = [self.path(name)] * len(ranges)
                parts = self.system.cat_ranges(paths, starts, stops, on_error="return")
                failure = next((part for part in parts if isinstance(part, Exception)), None)
                if isinstance(failure, FileNotFoundError):
                    raise StoreError(f"{self.path(name)} is missing; {LOST}")
                # A range past the end of an object is an invalid argument.
                if failure and getattr(failure, "errno", None) != errno.EINVAL:
                    raise failure
            return [bytearray(b"" if isinstance(part, Exception) else part) for part in parts]
        buffers = []
        with self._reporting("read", name, LOST), open(self.path(name), "rb") as file:
            for start, stop in ranges:
                buffer = np.empty(stop - start, np.uint8)
                file.seek(start)
                buffers.append(buffer[: file.readinto(buffer.data)].data)
        return buffers

    def write(self, name: str, data: Any) -> None:
        """Write a file that nobody reads yet."""
        with self._reporting("write", name, "free some space or check the permissions, and run again"):
            if self.is_local:
                os.makedirs(os.path.dirname(self.path(name)), exist_ok=True)
                with open(self.path(name), "wb") as file:
                    file.write(data)
            else:
                self.system.pipe_file(self.path(name), bytes(data))

    def replace(self, name: str, data: bytes, *, durable: bool = False) -> None:
        """Write a file so that readers see the old one or the new one, whole."""
        if not self.is_local:
            return self.write(name, data)
        draft = f"{name}.{secrets.token_hex(6)}.draft"
        try:
            self.write(draft, data)
            if durable:
                self.flush([draft])
            with self._reporting("write", name, "run again"):
                os.replace(self.path(draft), self.path(name))
            if durable:
                self._sync_folder(os.path.dirname(name))
        finally:
            with contextlib.suppress(OSError):
                os.unlink(self.path(draft))

    def create(self, name: str, data: bytes) -> bool:
        """Write an object unless there is one of that name, in one step. Returns whether it did."""
        with self._reporting("write", name, "check the permissions"):
            try:
                self.system.pipe_file(self.path(name), data, mode="create")
            except FileExistsError:
                return False
        return True

    def flush(self, names: Iterable[str]) -> None:
        """Make files, or the files in folders, outlast a power cut."""
        if self.is_local:
            files = [file for name in names for file in self.files(name)]
            folders = {folder.as_posix() for file in files for folder in PurePosixPath(file).parents}
            with ThreadPoolExecutor(16) as pool:
                list(pool.map(self._sync_file, files))
                list(pool.map(self._sync_folder, folders))

    def _sync_file(self, name: str) -> None:
        # Workers may write as another user, and only Windows needs the right to write for this.
        mode = "rb+" if os.name == "nt" else "rb"
        with (
            self._reporting("write", name, "free some space and run again"),
            open(self.path(name), mode) as f,
        ):
            os.fsync(f.fileno())

    def _sync_folder(self, name: str) -> None:
        with contextlib.suppress(OSError), contextlib.ExitStack() as stack:  # Not every system can.
            descriptor = os.open(self.path(name), os.O_RDONLY)
            stack.callback(os.close, descriptor)
            os.fsync(descriptor)

    def names(self, folder: str = "") -> list[str]:
        """What lies directly in a folder; nothing if there is no such folder."""
        with self._reporting("list", folder, "check its permissions"):
            try:
                return sorted(
                    path.rsplit("/", 1)[-1] for path in self.system.ls(self.path(folder), detail=False)
                )
            except (FileNotFoundError, NotADirectoryError):
                return []

    def files(self, name: str = "") -> dict[str, int]:
        """The size of every file at or below `name`, by its name in the store."""
        system = self.system
        skip = len(system._strip_protocol(self.url)) + 1
        with self._reporting("list", name, "check its permissions"):
            found = system.find(self.path(name), detail=True)
        return {path[skip:]: info["size"] for path, info in found.items()}

    def delete(self, name: str = "") -> None:
        """A file or a folder, if it is there."""
        if not self.is_local:
            with self._reporting("delete", name, "run again"), ThreadPoolExecutor(16) as pool:
                list(pool.map(self.system.rm_file, map(self.path, self.files(name))))
        elif os.path.isdir(self.path(name)):
            shutil.rmtree(self.path(name), ignore_errors=True)
        else:
            with self._reporting("delete", name, "check its permissions"):
                Path(self.path(name)).unlink(missing_ok=True)


LOST = "if the model was just compacted or overwritten, open it again, else restore it from a copy"
