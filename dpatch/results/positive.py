"""Which of two classes is the one to be detected."""

import re
from collections.abc import Sequence
from typing import Any

from dpatch.errors import InputError

_NEGATIVE = re.compile(
    r"good|normal|healthy|neg(ative)?|0+(\.0*)?|-1(\.0*)?|-|no|false|ok|pass(ed)?|benign|control|none|absent"
    r"|background|clean|intact|uninfected|(defect|disease) free"
)
_NEGATED = re.compile(r"(no|not|without) .+|non.+")


def _negativity(name: str) -> int:
    """A plain name outranks a negated one, so that `not good` is positive beside `good`."""
    words = re.sub(r"(?<=\w)[\s_-]+", " ", name.strip().casefold())
    return 2 if _NEGATIVE.fullmatch(words) else 1 if _NEGATED.fullmatch(words) else 0


def positive_class(classes: Sequence[Any], counts: Sequence[int], named: Any = None) -> str | None:
    """As text: `named`; else the class not called `normal` or the like; else the rarer; else the second.

    `counts` are the images of each of `classes`. None unless there are two classes.
    """
    names = [str(label) for label in classes]
    if named is None:
        if len(names) != 2:
            return None
        return names[min((1, 0), key=lambda k: (_negativity(names[k]), counts[k]))]
    if len(names) != 2:
        raise InputError(
            f"a positive class needs two classes, and there are {len(names):,}; leave it out, "
            "and each class is measured against the rest"
        )
    if str(named) not in names:
        raise InputError(f"the positive class cannot be {str(named)!r}; give {names[0]!r} or {names[1]!r}")
    return str(named)
