"""Which columns hold the labels, and each row's label."""

import re
from functools import cache

from dpatch.errors import InputError
from dpatch.images.tables.cells import composed, listed, truth
from dpatch.images.tables.headings import best_named, is_vague, suggests
from dpatch.images.tables.path_column import has_suffixes
from dpatch.images.tables.table import Columns, Table

_FEW_CLASSES = 3  # These may have one image each.


def label_candidates(table: Table, taken: list[int]) -> list[int]:
    """The columns that are named as labels; or else all that are not `taken`, and have no other plain role."""
    if named := [column for column in best_named("label", table.header) if column not in taken]:
        return named

    def has_other_role(column: int, heading: str) -> bool:
        is_id = suggests("serial", heading) or (suggests("group", heading) and not is_vague(heading))
        is_text = suggests("path", heading) or suggests("remark", heading)
        return is_id or is_text or has_suffixes(table.sample[column])

    return [
        column
        for column, heading in enumerate(table.header)
        if column not in taken and not has_other_role(column, heading)
    ]


def choose_label_columns(table: Table, found: Columns, candidates: list[int]) -> list[int]:
    """One column of labels, or several that are one-hot."""
    if not (candidates and suggests("label", table.header[candidates[0]])):
        values = {column: set(found.cells[column]) - {""} for column in candidates}
        filled = [column for column in candidates if values[column]]
        flags = [column for column in filled if all(truth(value) is not None for value in values[column])]
        if len(flags) > 1 and all(column in flags or is_vague(table.header[column]) for column in filled):
            return flags
        candidates = [column for column in filled if column not in table.conditions] or filled
        if len(candidates) == 1 and table.layout.header:
            count = len(values[candidates[0]])
            if count > max(len(found.lines) / 2, _FEW_CLASSES):
                raise InputError(
                    f"{table.name} has no label column but {table.headings(candidates)}, with {count:,} values in "
                    f"{len(found.lines):,} rows; if those are the classes, give it to --label-column"
                )
    if not candidates:
        raise InputError(f"{table.name} has no label column; add one, or name it with --label-column")
    if len(candidates) > 1:
        raise InputError(
            f"{table.name}: {table.headings(candidates)} could each be the label; choose with --label-column"
        )
    return candidates


def labels_in(table: Table, found: Columns, columns: list[int]) -> list[str]:
    if len(columns) == 1:
        return list(map(cache(composed), found.cells[columns[0]]))
    names = [composed(table.header[column]) for column in columns]
    advice = "dpatch takes one class an image, so choose one column with --label-column, or rows with --where"
    label_of: dict[tuple[str, ...], str] = {}
    labels, rows = [], zip(*(found.cells[column] for column in columns), strict=True)
    for line, cells in zip(found.lines, rows, strict=True):
        if cells not in label_of:
            if unclear := [cell for cell in cells if truth(cell) is None]:
                raise table.error(line, f"a one-hot column holds {unclear[0]!r}; write 0 or 1")
            marked = [name for name, cell in zip(names, cells, strict=True) if truth(cell)]
            if len(marked) != 1:
                fault = f"{listed(marked)} are marked" if marked else f"none of {listed(names)} is marked"
                raise table.error(line, f"{fault}; {advice}")
            label_of[cells] = marked[0]
        labels.append(label_of[cells])
    return labels


def refuse_several_labels(table: Table, found: Columns, column: int, labels: list[str]) -> None:
    """Cells such as `a|b`; and `a;b`, `a,b` or `a b` where a and b are labels too."""
    distinct = dict.fromkeys(labels)
    for label in distinct:
        parts = re.split(r"\s*[;,]\s*" if re.search("[;,]", label) else r"\s+", label)
        if "|" in label.strip("|") or (len(parts) > 1 and all(part and part in distinct for part in parts)):
            raise table.error(
                found.lines[labels.index(label)],
                f"{label!r} looks like several labels, and dpatch takes one class an image; choose rows with "
                f"--where, or make each combination a class with --label-column {table.headings([column])}",
            )
