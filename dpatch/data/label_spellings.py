"""Labels that differ only in case or number form, and so may be one class."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

from dpatch.errors import InputError
from dpatch.images.tables.cells import canonical


def unified(labels: list[Any], classes: Sequence[Any], rule: str) -> list[Any]:
    """The labels after the rule `label_spellings`. `merge` takes one of a model's `classes`, else the commonest."""
    if rule == "keep":
        return labels
    known = defaultdict(list)
    for name in map(str, dict.fromkeys(classes)):
        known[canonical(name)].append(name)
    meant = {}
    for label, _ in Counter(labels).most_common():
        if not isinstance(label, str) or not label:
            continue
        spellings = known[canonical(label)]
        if not spellings:
            spellings.append(label)
        elif label not in spellings:
            if rule == "refuse":
                raise InputError(
                    f"the labels {spellings[0]!r} and {label!r} differ only in case, spacing or number form; "
                    "give --label-spellings merge if they are one class, or --label-spellings keep"
                )
            meant[label] = spellings[0]
    return [meant.get(label, label) for label in labels] if meant else labels
