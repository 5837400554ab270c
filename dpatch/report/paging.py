"""An audit's groups of copies, laid out in rows and cut into pages."""

from collections.abc import Sequence
from typing import NamedTuple

from dpatch.results import CopyGroup
from dpatch.results.thumbnails import Key

COLUMNS = 6


class Member(NamedTuple):
    key: Key
    role: str
    note: str

    @property
    def kept(self) -> bool:
        return self.role == "keep"


class Run(NamedTuple):
    """Members of one group, side by side."""

    number: int  # of the group, from 1
    cell: int  # of the first, on its page
    members: list[Member]


Page = list[Run]


def _members(group: CopyGroup) -> list[Member]:
    return [Member((group.keep, True), "keep", group.reason)] + [
        Member(
            (copy.path, copy.held),
            "copy" if copy.held else "other image",
            f"similarity {copy.similarity:.3f}",
        )
        for copy in group.copies
    ]


def paged(groups: Sequence[CopyGroup], rows: int) -> list[Page]:
    """At least one page. A group is cut only if it is longer than a row."""
    pages, cell = [Page()], 0
    for number, group in enumerate(groups, 1):
        members = _members(group)
        for start in range(0, len(members), COLUMNS):
            some = members[start : start + COLUMNS]
            if cell % COLUMNS + len(some) > COLUMNS:
                cell += -cell % COLUMNS
            if cell >= rows * COLUMNS:
                pages.append([])
                cell = 0
            pages[-1].append(Run(number, cell, some))
            cell += len(some)
    return pages
