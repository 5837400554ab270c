"""The files that a column's cells mean, where those lack a suffix or a folder, or come from another machine."""

import posixpath
import re
from collections.abc import Iterable

from dpatch.errors import InputError
from dpatch.images import locations
from dpatch.images.named import locate
from dpatch.images.signatures import named_as_image, suffix_of
from dpatch.images.tables.cells import composed, listed
from dpatch.images.tables.tree import Tree

_SAMPLE = 200
_ANCHOR = re.compile(r"^(?:[a-z][\w+]*:)?[/\\]+", re.IGNORECASE)


class Finder:
    """Looks below `root`: the table's folder or, if it `is_stated`, the user's `image_folder`."""

    def __init__(self, table: str, root: str, is_stated: bool) -> None:
        self.table, self.tree, self.is_stated = table, Tree(root), is_stated

    def matches(self, names: list[str], search: bool) -> list[str]:
        """For each name, a file that it may mean, or "". With `search`, it may lie in any folder."""
        if search:
            return [files[0] if files else "" for files in self._search(names)[1]]
        located, candidates = self._in_place(names)
        return [path if stamp else "".join(candidates[row][:1]) for row, (path, stamp) in enumerate(located)]

    def locate(self, names: list[str]) -> list[tuple[str, str]]:
        """The resolved path and the stamp of each name's file. A missing file has no stamp."""
        sample = _spread(names)
        if all(map(locations.is_url, sample)) and not self.is_stated or any(self.matches(sample, False)):
            located, candidates = self._in_place(names)
            rows = [row for row, files in candidates.items() if files]
            meant = [self._only(names[row], candidates[row]) for row in rows]
            for row, found in zip(rows, locate(meant, self.tree.root), strict=True):
                located[row] = found
            return located
        dropped, matches = self._search(names)
        meant = []
        for name, files in zip(names, matches, strict=True):
            meant.append(self._only(name, files) if files else name)
            if files and dropped and not self.is_stated:
                self._refuse_other_folder(name, meant[-1], dropped)
        return locate(meant, self.tree.root)

    def _in_place(self, names: list[str]) -> tuple[list[tuple[str, str]], dict[int, list[str]]]:
        """Each name as it is written; and for those that are missing, the like files in the same folder."""
        if self.is_stated:
            names = [_ANCHOR.sub("", name) for name in names]
        located = locate(names, self.tree.root)
        missing = {row: names[row].replace("\\", "/") for row, (_, stamp) in enumerate(located) if not stamp}
        folders = {name[: name.rfind("/") + 1] for name in missing.values()}
        files = (folder + leaf for folder in folders for leaf in self.tree.files_in(folder))
        found: dict[str, list[str]] = {_key(name): [] for name in missing.values()}
        for file in files:
            for key in _keys(file):
                if key in found:
                    found[key].append(file)
        return located, {row: found[_key(name)] for row, name in missing.items()}

    def _search(self, names: list[str]) -> tuple[int, list[list[str]]]:
        """How many leading folders to drop from all names, and the files whose paths end as each then does."""
        sample = _spread(names)
        leaves = {_key(_parts(name)[-1]) for name in sample}
        alike = [file for file in self.tree.files if not leaves.isdisjoint(_keys(file.rpartition("/")[2]))]
        depth = max(len(_parts(name)) for name in sample)
        hits = [sum(map(bool, _ending_alike(sample, dropped, alike))) for dropped in range(depth)]
        dropped = next((dropped for dropped, count in enumerate(hits) if 2 * count > max(hits)), 0)
        return dropped, _ending_alike(names, dropped, alike if len(sample) == len(names) else self.tree.files)

    def _only(self, name: str, files: list[str]) -> str:
        if len(files) == 1:
            return files[0]
        is_one_folder = len(set(map(posixpath.dirname, files))) == 1
        advice = "write its suffix in the table" if is_one_folder else "choose the folder with --image-folder"
        raise InputError(f"{self.table}: {name!r} could be {listed(sorted(files))}; {advice}")

    def _refuse_other_folder(self, name: str, file: str, dropped: int) -> None:
        """test/1.png is not train/1.png, unless the user says so."""
        if folder := "/".join(file.split("/")[: -len(_tail(name, dropped))]):
            raise InputError(
                f"{self.table}: there is no {name!r}, but there is {file!r}; if that is meant, "
                f"give --image-folder {locations.below(self.tree.root, folder)}"
            )


def _spread(names: list[str]) -> list[str]:
    return names[:: -(len(names) // -_SAMPLE)]


def _parts(name: str) -> list[str]:
    return posixpath.normpath(_ANCHOR.sub("", name).replace("\\", "/")).split("/")


def _tail(name: str, dropped: int) -> list[str]:
    parts = _parts(name)
    return parts[dropped:] or parts[-1:]


def _key(name: str) -> str:
    """With an image's suffix in lower case."""
    return _keys(name)[0]


def _keys(file: str) -> tuple[str, ...]:
    """The names that may mean a file: the whole, and that without an image's suffix."""
    file = composed(file)
    if not named_as_image(file):
        return (file,)
    stem = file[: -len(suffix := suffix_of(file)) - 1]
    return f"{stem}.{suffix}", stem


def _ending_alike(names: list[str], dropped: int, files: Iterable[str]) -> list[list[str]]:
    """For each name, the files whose paths end with it; only those that equal it, if there are such."""
    tails = [_key("/".join(_tail(name, dropped))) for name in names]
    wanted, depths = set(tails), {tail.count("/") + 1 for tail in tails}
    equal: dict[str, list[str]] = {}
    deeper: dict[str, list[str]] = {}
    for file in files:
        for key in _keys(file):
            parts = key.split("/")
            for depth in depths:
                if depth <= len(parts) and (tail := "/".join(parts[-depth:])) in wanted:
                    (equal if depth == len(parts) else deeper).setdefault(tail, []).append(file)
    return [equal.get(tail) or deeper.get(tail, []) for tail in tails]
