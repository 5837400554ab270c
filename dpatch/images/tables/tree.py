"""The names of the files around a table, on a disk, in a remote store or in an archive."""

import os
import posixpath
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property

from dpatch.images import locations
from dpatch.images.failures import is_missing, reading
from dpatch.images.folders import is_litter, stamps_under
from dpatch.images.named import UNLISTABLE

_DEEPEST = 5  # folders below the root


class Tree:
    """Names are relative to `root`, with "/". A folder that cannot be listed counts as empty."""

    def __init__(self, root: str) -> None:
        self.root = root

    def files_in(self, folder: str) -> list[str]:
        if locations.is_url(self.root):
            return self._remote.get(posixpath.normpath(folder), [])
        return [entry.name for entry in self._entries(folder) if os.path.isfile(entry)]

    @cached_property
    def files(self) -> list[str]:
        if not locations.is_url(self.root):
            return list(self._walk())
        names = (
            posixpath.normpath(f"{folder}/{leaf}") for folder in self._remote for leaf in self._remote[folder]
        )
        return [name for name in names if not any(map(_is_skipped, name.split("/")))]

    def _walk(self) -> Iterator[str]:
        level, seen = [""], set()
        for _ in range(_DEEPEST + 1):
            folders, level = level, []
            for folder in folders:
                if (real := os.path.realpath(f"{self.root}/{folder}")) in seen:
                    continue
                seen.add(real)
                for entry in self._entries(folder):
                    if _is_skipped(entry.name):
                        continue
                    if os.path.isdir(entry):
                        level.append(f"{folder}{entry.name}/")
                    else:
                        yield folder + entry.name
            level.sort()

    def _entries(self, folder: str) -> Iterator[os.DirEntry[str]]:
        path = os.path.join(self.root + "/", folder)
        if os.path.isdir(path) and os.access(path, os.R_OK):
            with reading(path), os.scandir(path) as entries:
                yield from entries

    @cached_property
    def _remote(self) -> dict[str, list[str]]:
        folders = defaultdict(list)
        try:
            for name in () if self.root.startswith(UNLISTABLE) else stamps_under(self.root):
                folder, _, leaf = name.rpartition("/")
                folders[folder or "."].append(leaf)
        except OSError as error:
            if not isinstance(error, PermissionError) and not is_missing(error, self.root):
                raise
        return folders


def _is_skipped(name: str) -> bool:
    return is_litter(name) or name.endswith(".zarr")
