"""The files of one store, on a local disk or in S3."""

import contextlib
import errno
import json
import os
import secrets
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import fsspec
import numpy as np
import xxhash

from dpatch.errors import StoreError
from dpatch.overlapping import R, T, side_by_side
from dpatch.store.backend import Version
from dpatch.store.bucket import Bucket
from dpatch.store.disk import Disk

Location = str | os.PathLike[str]

_MAKE_ROOM = "free some space or check the permissions, and run again"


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

    @property
    def _disk(self) -> Disk:
        return Disk(self.url, self.write)

    @property
    def _backend(self) -> Disk | Bucket:
        if self.is_local:
            return self._disk
        if not self.url.startswith(("s3://", "s3a://")):
            raise StoreError(f"{self} is neither on a disk nor in S3; give a folder or an s3:// URL")
        return Bucket(self.system, self.url)

    def path(self, name: str = "") -> str:
        return f"{self.url}/{name}" if name else self.url

    @contextlib.contextmanager
    def reporting(self, action: str, name: str, mend: str) -> Iterator[None]:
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

    def each(self, request: Callable[[T], R], items: Iterable[T]) -> list[R]:
        """For requests to this store, which overlap if it is far away."""
        return list(map(request, items)) if self.is_local else side_by_side(request, items)

    def exists(self, name: str = "") -> bool:
        with self.reporting("read", name, "check its permissions"):
            return self.system.exists(self.path(name))

    def read(self, name: str) -> bytes | None:
        """None if there is no such file."""
        with self.reporting("read", name, "check its permissions"):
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
            with self.reporting("read", name, LOST):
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
        with self.reporting("read", name, LOST), open(self.path(name), "rb") as file:
            for start, stop in ranges:
                buffer = np.empty(stop - start, np.uint8)
                file.seek(start)
                buffers.append(buffer[: file.readinto(buffer.data)].data)
        return buffers

    def write(self, name: str, data: Any) -> None:
        """Write a file that nobody reads yet."""
        with self.reporting("write", name, _MAKE_ROOM):
            if self.is_local:
                self._disk.make_folder(os.path.dirname(name))
                with open(self.path(name), "wb") as file:
                    file.write(data)
            else:
                self.system.pipe_file(self.path(name), bytes(data))

    def replace(self, name: str, data: bytes) -> None:
        """Write a file so that readers see the old one or the new one, whole."""
        if not self.is_local:
            return self.write(name, data)
        draft = f"{name}.{secrets.token_hex(6)}.draft"
        try:
            self.write(draft, data)
            with self.reporting("write", name, "run again"):
                os.replace(self.path(draft), self.path(name))
        finally:
            with contextlib.suppress(OSError):
                os.unlink(self.path(draft))

    def version(self, name: str) -> Version:
        """Read a file in order to `swap` it."""
        with self.reporting("read", name, "check its permissions"):
            return self._backend.version(name)

    def swap(self, name: str, old: Version, data: bytes | None, *, durable: bool = False) -> Version | None:
        """Write a file, or with no data delete it, only if it still is as it was read, however late this lands.

        Returns the new version, or None if the file had changed.
        """
        if data is None and old.data is None:
            return old
        with self.reporting("write", name, _MAKE_ROOM):
            return self._backend.swap(name, old, data, durable)

    def flush(self, names: Collection[str]) -> None:
        """Make files, or the files in folders, outlast a power cut."""
        if self.is_local:
            with self.reporting("write", "", _MAKE_ROOM):
                self._disk.flush(names)

    def names(self, folder: str = "") -> list[str]:
        """What lies directly in a folder; nothing if there is no such folder."""
        with self.reporting("list", folder, "check its permissions"):
            return sorted(self._backend.names(folder))

    def files(self, name: str = "") -> dict[str, int]:
        """The size of every file at or below `name`, by its name in the store."""
        with self.reporting("list", name, "check its permissions"):
            return dict(self._backend.walk(name))

    def size(self) -> int:
        """The bytes in all files, whose names are not kept in memory."""
        with self.reporting("list", "", "check its permissions"):
            return sum(size for _, size in self._backend.walk(""))

    def delete(self, name: str = "") -> None:
        """A file or a folder, if it is there."""
        with self.reporting("delete", name, "check its permissions"):
            self._backend.delete([name])

    def delete_all(self, names: Collection[str]) -> None:
        with self.reporting("delete in", "", "check its permissions"):
            self._backend.delete(names)

    def prune(self, folder: str = "") -> None:
        """Delete a folder if it is empty."""
        if self.is_local:
            with contextlib.suppress(OSError):
                os.rmdir(self.path(folder))


LOST = "if the model was just compacted or overwritten, open it again, else restore it from a copy"
