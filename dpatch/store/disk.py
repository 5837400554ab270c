"""Listing, deleting, syncing and swapping files in a folder."""

import contextlib
import os
import re
import secrets
import shutil
from collections import deque
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

from dpatch.overlapping import in_parallel
from dpatch.store.backend import Version

TEMPORARY = re.compile(r"dpatch-[0-9a-f]{16}")

_ABSENT = (FileNotFoundError, NotADirectoryError)
_SWAP = ".swap.draft"


@dataclass(frozen=True)
class Disk:
    root: str
    write: Callable[[str, bytes], None]

    def _path(self, name: str) -> str:
        return os.path.join(self.root, name) if name else self.root

    def make_folder(self, name: str) -> None:
        """A task that outlives a temporary folder must not bring it back."""
        if not TEMPORARY.fullmatch(os.path.basename(self.root)):
            return os.makedirs(self._path(name), exist_ok=True)
        path = Path(self.root)
        for part in Path(name).parts:
            (path := path / part).mkdir(exist_ok=True)

    def names(self, folder: str) -> list[str]:
        try:
            return os.listdir(self._path(folder))
        except _ABSENT:
            return []

    def _tree(self, name: str) -> list[tuple[str, int | None]]:
        """All at or below `name`, with each file's size, and None for a folder."""
        found: list[tuple[str, int | None]] = []
        with contextlib.suppress(FileNotFoundError):
            try:
                entries = list(os.scandir(self._path(name)))
            except NotADirectoryError:
                with contextlib.suppress(NotADirectoryError):
                    found.append((name, os.stat(self._path(name)).st_size))
                return found
            found.append((name, None))
            for entry in entries:
                if entry.is_dir(follow_symlinks=False):
                    found += self._tree(f"{name}/{entry.name}")
                else:
                    with contextlib.suppress(FileNotFoundError):
                        found.append((f"{name}/{entry.name}", entry.stat().st_size))
        return found

    def walk(self, name: str) -> Iterator[tuple[str, int]]:
        for tree in in_parallel(self._tree, [name] if name else self.names("")):
            yield from ((file, size) for file, size in tree if size is not None)

    def delete(self, names: Collection[str]) -> None:
        def remove(name: str) -> None:
            if os.path.isdir(path := self._path(name)):
                shutil.rmtree(path, ignore_errors=True)
            else:
                Path(path).unlink(missing_ok=True)

        if "" in names:
            deque(in_parallel(remove, self.names("")), maxlen=0)
        deque(in_parallel(remove, names), maxlen=0)

    def flush(self, names: Collection[str]) -> None:
        def sync(entry: tuple[str, int | None]) -> None:
            (self.sync_folder if entry[1] is None else self._sync_file)(entry[0])

        entries = (entry for tree in in_parallel(self._tree, names) for entry in tree)
        deque(in_parallel(sync, entries), maxlen=0)
        self.sync_folder("")

    def _sync_file(self, name: str) -> None:
        # Workers may write as another user, and only Windows needs the right to write for this.
        with open(self._path(name), "rb+" if os.name == "nt" else "rb") as file:
            os.fsync(file.fileno())

    def sync_folder(self, name: str) -> None:
        with contextlib.suppress(OSError), contextlib.ExitStack() as stack:  # Not every system can.
            descriptor = os.open(self._path(name), os.O_RDONLY)
            stack.callback(os.close, descriptor)
            os.fsync(descriptor)

    def version(self, name: str) -> Version:
        try:
            return Version(Path(self._path(name)).read_bytes())
        except _ABSENT:
            return Version(None)

    def swap(self, name: str, old: Version, data: bytes | None, durable: bool) -> Version | None:
        """Compare and swap, without a lock.

        The swap is a rename out of a draft folder, or into it. Each writer makes its draft, then revokes all
        others, then compares. So a rival's rename either comes before the comparison, or fails.
        """
        draft = f"{name}.{secrets.token_hex(6)}{_SWAP}"
        file, staged = self._path(name), self._path(f"{draft}/file")
        try:
            if data is None:
                self.make_folder(draft)
            else:
                self.write(f"{draft}/file", data)
                if durable:
                    self._sync_file(f"{draft}/file")
            self._revoke_drafts(name, but=draft)
            if self.version(name) != old:
                return None
            os.replace(*((file, staged) if data is None else (staged, file)))
        except FileNotFoundError:
            # NFS may send a rename again that has taken place.
            if self.version(name).data != data:
                return None
        finally:
            shutil.rmtree(self._path(draft), ignore_errors=True)
        if durable:
            self.sync_folder(os.path.dirname(name))
        return Version(data)

    def _revoke_drafts(self, name: str, but: str) -> None:
        folder, file = os.path.split(name)
        for other in self.names(folder):
            if other.startswith(f"{file}.") and other.endswith(_SWAP) and other != os.path.basename(but):
                path = self._path(os.path.join(folder, other))
                revoked = path.removesuffix(_SWAP) + ".draft"
                with contextlib.suppress(FileNotFoundError):
                    os.rename(path, revoked)
                shutil.rmtree(revoked, ignore_errors=True)
