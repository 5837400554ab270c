"""Rows that a table marks as not for training."""

import re
import shlex
from collections import Counter

from dpatch.images.tables.cells import bare, truth
from dpatch.images.tables.headings import best_named, suggests
from dpatch.images.tables.table import Columns, Table

_TRAINING = re.compile(r"(train(ing)?(val)?)(set|data)?\d*")
_HELD_OUT = re.compile(
    r"(public|private|external|internal)?(test(ing)?|val(id(ation|ate)?)?|eval(uation)?|dev|holdout|heldout)"
    r"(set|data)?\d*"
)


def split_columns(table: Table, taken: list[int]) -> list[int]:
    """By their headings, or by cells that are all words such as train and test."""
    labels = best_named("label", table.header)

    def is_split(column: int, heading: str) -> bool:
        if any(suggests(role, heading) for role in ("split", "training flag", "test flag")):
            return True
        words = set(map(bare, table.sample[column]))
        is_worded = all(_TRAINING.fullmatch(word) or _HELD_OUT.fullmatch(word) for word in words)
        return is_worded and bool(words - {"valid"}) and column not in labels  # beside "invalid", a class

    return [
        column for column, name in enumerate(table.header) if column not in taken and is_split(column, name)
    ]


def held_out_message(table: Table, found: Columns, columns: list[int]) -> str:
    """Empty if no row is so marked, other than in a column by which `where` has chosen."""
    for column in (column for column in columns if column not in table.conditions):
        heading, counts = table.header[column], Counter(found.cells[column])
        if marked := [cell for cell in counts if _is_held_out(heading, cell)]:
            others = [cell for cell in counts if cell not in marked]
            training = next(
                (cell for cell in others if _TRAINING.fullmatch(bare(cell))), (others or marked)[0]
            )
            return (
                f"{table.name} marks {sum(counts[cell] for cell in marked):,} of {len(found.lines):,} rows as not "
                f"for training ({heading}={marked[0]}); choose the rows to train on, "
                f"as with --where {shlex.quote(f'{heading or column + 1}={training}')}"
            )
    return ""


def _is_held_out(heading: str, cell: str) -> bool:
    if suggests("training flag", heading):
        return bool(cell) and truth(cell) is False
    return bool(truth(cell) if suggests("test flag", heading) else _HELD_OUT.fullmatch(bare(cell)))
