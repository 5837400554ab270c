"""Which column holds the patients or other groups, and each row's group."""

import re
import warnings
from functools import cache

from dpatch.errors import DpatchWarning, InputError
from dpatch.images.placeholders import is_placeholder
from dpatch.images.tables.cells import composed
from dpatch.images.tables.headings import is_vague
from dpatch.images.tables.table import Columns, Table


def groups_in(cells: list[str]) -> list[str]:
    """pandas writes 7 as 7.0 in a column with gaps."""

    @cache
    def group(cell: str) -> str:
        return "" if is_placeholder(cell) else re.sub(r"^(\d+)\.0$", r"\1", composed(cell))

    return list(map(group, cells))


def choose_group_column(table: Table, found: Columns, candidates: list[int], labels: list[str]) -> int | None:
    """Of nested ones, such as patient and slide, the outermost."""
    groups = {column: names for column in candidates if any(names := groups_in(found.cells[column]))}
    columns = [column for column in groups if not is_vague(table.header[column])] or [
        column for column in groups if _is_plausible(table, column, groups[column], labels)
    ]
    for column in columns:
        if all(other == column or _determines(groups[other], groups[column]) for other in columns):
            return column
    if columns:
        raise InputError(
            f"{table.name}: {table.headings(columns)} could each be the group; "
            "choose with --group-column, which may be none"
        )
    return None


def _is_plausible(table: Table, column: int, groups: list[str], labels: list[str]) -> bool:
    if len(set(groups)) == len(groups):  # the image's id
        return False
    if any(labels) and _determines(labels, groups):
        warnings.warn(
            f"{table.name}: {table.headings([column])} has one value for each class, so it is not taken for "
            "groups; --group-column takes it, or none",
            DpatchWarning,
            stacklevel=2,
        )
        return False
    return True


def _determines(inner: list[str], outer: list[str]) -> bool:
    """Whether the rows that share an `inner` value share an `outer` one."""
    first: dict[str, str] = {}
    return all(first.setdefault(a, b) == b for a, b in zip(inner, outer, strict=True) if a)
