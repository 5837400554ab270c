"""Which images are good: all that a detector is trained on, and those of a test set that are labelled so."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from dpatch.data.sources import Source
from dpatch.errors import InputError
from dpatch.images.annotations import Annotation

_GOOD_NAMES = ("good", "normal", "ok")


def _listed(labels: Sequence[Any]) -> str:
    return ", ".join(map(repr, labels[:4])) + (" and more" if len(labels) > 4 else "")


def as_good(source: Source, label: Any = None) -> Source:
    """All under one `label`: by default their own, or "good"."""
    if source.held_out:
        raise InputError(source.held_out)
    if len(labels := list(dict.fromkeys(source.labels or [""]))) > 1:
        raise InputError(
            f"the images have the labels {_listed(labels)}, and may hold defects; give only the good ones: "
            "their folder, a list of their paths, or a table's rows with --where"
        )
    if (
        any(isinstance(region, Annotation) for region in source.regions or ())
        and labels[0].casefold() not in _GOOD_NAMES
    ):
        raise InputError(
            f"the images are annotated with {labels[0]!r}; call good regions good, or move the annotations away"
        )
    if label is None:
        label = _GOOD_NAMES[0] if labels[0] == "" else labels[0]
    return replace(source, labels=[label] * len(source))


def defective(labels: Sequence[str], own: Any, positive: Any = None) -> np.ndarray:
    """Which of the labels name a defect: the `positive` one or, without that, all that do not mean good.

    `own` is the label of the training images. Of −1 and 1, scikit-learn's convention makes 1 the good one.
    """
    names = sorted(set(labels) - {""})
    if positive is not None:
        if str(positive) not in names:
            raise InputError(f"no image has the label {str(positive)!r}; give one of {_listed(names)}")
        return np.array([label == str(positive) for label in labels])
    good = {name for name in names if name.casefold() in (*_GOOD_NAMES, str(own).casefold())}
    if not good and names == ["-1", "1"]:
        good = {"1"}
    if not good:
        raise InputError(
            f"none of the labels {_listed(names)} means good; call the good images so, "
            "or name the defects' label with --positive"
        )
    return np.array([label not in good for label in labels])
