"""A file that the user asked for. It is checked before the work, and appears whole or not at all."""

import contextlib
import os
import secrets
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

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

    @property
    def is_stream(self) -> bool:
        return is_stream(str(self))

    @contextlib.contextmanager
    def opened(self) -> Iterator[BinaryIO]:
        """A file takes the place of the old one only when it is complete."""
        folder, name = (
            self.folder,
            self.name if self.is_stream else f"{self.name}.{secrets.token_hex(6)}.draft",
        )
        try:
            with folder.reporting(
                "write", self.name, "free some space or check the permissions, and run again"
            ):
                with folder.system.open(folder.path(name), "wb") as file:
                    yield file
                if not self.is_stream:
                    folder.system.mv(folder.path(name), str(self))
        finally:
            if not self.is_stream:
                folder.delete(name)

    def write(self, data: bytes) -> None:
        with self.opened() as file:
            file.write(data)


def is_stream(path: str) -> bool:
    return path == "/dev/stdout" or Path(path).is_char_device() or Path(path).is_fifo()
