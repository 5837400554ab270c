"""A file that the user asked for. It is checked before the work, and appears whole or not at all."""

import os
import secrets
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from dpatch.errors import InputError
from dpatch.store.files import Location, Store


@dataclass(frozen=True)
class Output:
    folder: Store
    name: str

    @staticmethod
    def at(location: Location, inputs: Iterable[str | None] = ()) -> "Output":
        # A device such as /dev/stdout must keep its name.
        url = os.fspath(location) if is_stream(os.fspath(location)) else Store.at(location).url
        folder, _, name = url.rpartition("/")
        if any(path and url in (path, f"{path}/zarr.json") for path in inputs):
            raise InputError(f"{url} is one of the inputs; write to another file")
        if "://" not in url and not is_stream(url):
            if os.path.isdir(url):
                raise InputError(f"{url} is a folder; give a file name")
            if not os.access(folder or "/", os.W_OK):
                raise InputError(f"the folder {folder} is missing or cannot be written to; choose another")
        if "://" in url:
            probe = f"{name}.{secrets.token_hex(6)}.draft"
            Store(folder).write(probe, b"")
            Store(folder).delete(probe)
        return Output(Store(folder if "/" in url else "."), name)

    def __str__(self) -> str:
        return self.folder.path(self.name)

    def write(self, data: bytes) -> None:
        if is_stream(str(self)):
            self.folder.write(self.name, data)
        else:
            self.folder.replace(self.name, data)


def is_stream(path: str) -> bool:
    return path == "/dev/stdout" or Path(path).is_char_device() or Path(path).is_fifo()
