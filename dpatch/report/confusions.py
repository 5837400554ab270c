"""The part of a confusion matrix that there is room to show."""

import re
from collections import Counter
from typing import NamedTuple

import numpy as np

from dpatch.results import Evaluation


class Matrix(NamedTuple):
    names: list[str]
    counts: np.ndarray  # (true, predicted)
    shares: np.ndarray  # of all images of the true class
    left_out: int  # classes


def natural(name: str) -> tuple[str, str]:
    """Sorts s2 before s10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name), name


def most_confused(evaluation: Evaluation, most: int) -> Matrix:
    confusions, sizes, trouble = evaluation.confusions(), Counter(evaluation.truth), Counter[str]()
    for (truth, predicted), count in confusions.items():
        trouble.update(dict.fromkeys((truth, predicted), count * (truth != predicted)))
    every = sorted({*evaluation.names, *sizes}, key=natural)
    names = sorted(sorted(every, key=lambda name: -trouble[name])[:most], key=natural)
    counts = np.array([[confusions[truth, predicted] for predicted in names] for truth in names])
    return Matrix(names, counts, counts / [[max(sizes[name], 1)] for name in names], len(every) - len(names))
