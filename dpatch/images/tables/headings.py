"""What a column's heading suggests that it holds."""

import re
from collections.abc import Sequence

from dpatch.images.tables.cells import bare

# For each role, the patterns from the most to the least telling.
_PATTERNS = {
    "path": (
        "path",
        r"(image|img)?(file)?(path|name)s?(?<!^name)(?<!^names)|(image|img)?files?|images?|img|url",
    ),
    "label": (
        "label",
        r"(label|class|category)(name)?|labels|target",
        r"diagnosis|dx|findings?(labels?)?|groundtruth",
    ),
    "group": (
        r"(patient|subject|participant|slide|specimen)(id|no|nr|number)?|(group|case)(id|no|nr|number)",
        r"group|case",
    ),
    "serial": (r"(image|img|file|row|sample)?(id|index|idx|no|nr|number)|unnamed\d+|",),
    "remark": (r"(remark|note|comment)s?",),
    "split": (r"(data|traintest)?(split|set|subset|partition)|usage|phase|fold",),
    "training flag": (r"istrain(ing)?(image|img)?",),
    "test flag": (r"is(test|val|valid|validation|holdout)",),
}


def suggests(role: str, heading: str) -> bool:
    return any(re.fullmatch(pattern, bare(heading)) for pattern in _PATTERNS[role])


def is_vague(heading: str) -> bool:
    """`group` and `case` may mean a patient, but also a class, or a row's number."""
    return re.fullmatch(_PATTERNS["group"][-1], bare(heading)) is not None


def best_named(role: str, header: Sequence[str]) -> list[int]:
    """The columns that match the most telling pattern that any does."""
    for pattern in _PATTERNS[role]:
        if columns := [column for column, name in enumerate(header) if re.fullmatch(pattern, bare(name))]:
            return columns
    return []
