"""Where the header and the rows of a table begin, judged by its first records."""

from collections import Counter
from collections.abc import Collection, Iterable
from itertools import islice
from typing import NamedTuple

from dpatch.images.signatures import named_as_image
from dpatch.images.tables.cells import bare
from dpatch.images.tables.headings import suggests

Record = tuple[int, list[str]]  # the line on which it starts, and its cells

_HEADER_WITHIN = 50  # records


class Layout(NamedTuple):
    header: list[str]  # empty if the table has none
    line: int  # of the header, or else of the first row
    width: int
    known_headings: int = 0
    names_images: bool = False

    @property
    def evidence(self) -> tuple[bool, bool, int, int]:
        """Greater for the likelier of two readings of a file."""
        return self.names_images, self.width > 1, self.known_headings, self.width


def find_layout(records: Iterable[Record], headings: Collection[str]) -> Layout:
    """`headings` are those that the user has named, as `bare` writes them."""
    top = list(islice((record for record in records if any(record[1])), _HEADER_WITHIN))
    if not top:
        return Layout([], 1, 0)
    first = next((row for row, (_, cells) in enumerate(top) if any(map(named_as_image, cells))), None)
    names_images, body = first is not None, top[first:]
    filled = _usual(_filled(cells) for _, cells in body)

    def known(cells: list[str]) -> int:
        if _filled(cells) < min(filled, 2):  # a title
            return 0
        roles = sum(
            any(suggests(role, cell) for cell in cells if cell) for role in ("path", "label", "serial")
        )
        return roles + sum(bare(cell) in headings for cell in cells)

    if named := [(known(cells), _filled(cells), line, cells) for line, cells in top[:first] if known(cells)]:
        count, _, line, cells = max(named, key=lambda found: (*found[:2], -found[2]))
        return Layout(cells, line, len(cells), count, names_images)
    wide = [row for row, (_, cells) in enumerate(top[:first]) if _filled(cells) + (not cells[0]) >= filled]
    if not wide:
        return Layout([], body[0][0], _usual(len(cells) for _, cells in body), 0, names_images)
    row = wide[-1 if names_images else 0]
    line, cells = top[row]
    recurs = any(a and a == b for _, below in top[row + 1 :] for a, b in zip(cells, below, strict=False))
    return Layout([] if recurs else cells, top[wide[0]][0] if recurs else line, len(cells), 0, names_images)


def _filled(cells: list[str]) -> int:
    return sum(map(bool, cells))


def _usual(counts: Iterable[int]) -> int:
    return Counter(counts).most_common(1)[0][0]
