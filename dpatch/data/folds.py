"""Which images are held out, and in which folds. No group lies on both sides of one."""

import itertools
import math
import warnings
from dataclasses import dataclass

import numpy as np

from dpatch.data.image_shards import Collection
from dpatch.runtime.arrays import fingerprint

# Up to so many images are all held out in turn. Of more, one fold of at most about `_MOST_HELD_OUT` is.
_ALL_HELD_OUT, _MOST_HELD_OUT = 3000, 5000
_STRETCH = 24


def ranks_in_class(labels: np.ndarray) -> np.ndarray:
    """For each image, how many of its class come before it."""
    order, sizes = np.argsort(labels, kind="stable"), np.bincount(labels)
    ranks = np.empty(len(labels), np.int64)
    ranks[order] = np.arange(len(labels)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    return ranks


def even_sample(labels: np.ndarray, count: int, seed: int) -> np.ndarray:
    """The positions of `count` images, rising, drawn from the classes in turn. A larger sample holds a smaller."""
    shuffled = np.random.default_rng(seed).permutation(len(labels))
    return np.sort(shuffled[np.argsort(ranks_in_class(labels[shuffled]), kind="stable")[:count]])


def _stretches(labels: np.ndarray, groups: np.ndarray, splits: int) -> np.ndarray:
    """Each class in short stretches of its listed order, with the copies of an image in the stretch of the first.

    Images that follow each other often show one specimen, and would flatter a model if they fell on both sides.
    """
    firsts = np.unique(groups, return_index=True)[1]
    ranks, sizes = ranks_in_class(labels[firsts]), np.bincount(labels[firsts])[labels[firsts]]
    stretches = ranks // np.clip(sizes // (4 * splits), 1, _STRETCH)
    return np.unique(labels[firsts] * np.int64(len(labels)) + stretches, return_inverse=True)[1][groups]


def deal(
    labels: np.ndarray, units: np.ndarray, splits: int, seed: int, most: int | None = None
) -> np.ndarray:
    """Each image's fold, of the first `most` of up to `splits`, or −1. Units are numbered from 0, and stay whole."""
    from sklearn.model_selection import StratifiedGroupKFold

    folds, splits = np.full(len(labels), -1), min(splits, units.max() + 1, np.bincount(labels).max())
    if splits > 1:
        # Its own shuffling loses the stratification.
        shuffled = np.random.default_rng(seed).permutation(units.max() + 1)[units]
        with warnings.catch_warnings(action="ignore"):  # of classes that are not in every fold
            parts = (
                part for _, part in StratifiedGroupKFold(splits).split(labels, labels, shuffled) if len(part)
            )
            for fold, part in enumerate(itertools.islice(parts, most)):
                folds[part] = fold
    return folds


def units_of(images: Collection, splits: int) -> np.ndarray:
    """What must stay together: groups or, where none are named, stretches."""
    groups = images.groups
    return groups.numbers if groups.named else _stretches(images.labels, groups.numbers, splits)


def inner_folds(labels: np.ndarray, units: np.ndarray, splits: int, seed: int) -> np.ndarray:
    """Each image's fold, or −1. No fold takes all of a class."""
    folds = np.full(len(labels), -1)
    if len(labels) <= _ALL_HELD_OUT:
        folds = deal(labels, np.unique(units, return_inverse=True)[1], splits, seed)
    else:
        # Some of each class's units are enough to fill one fold.
        order = np.random.default_rng(seed).permutation(units.max() + 1)
        kinds = labels[np.unique(units, return_index=True)[1]]
        is_plain = (kinds[units] == labels).all() and np.bincount(units).max() <= _STRETCH
        kinds, ranks = kinds[order], ranks_in_class(kinds[order])
        enough = ranks < np.maximum(np.bincount(kinds) * splits * _MOST_HELD_OUT / len(labels), splits)[kinds]
        if is_plain:
            # Small units of one class each need no balancing, which takes a second for every 3,000.
            folds[np.isin(units, order[enough & ((ranks + kinds) % splits == 0)])] = 0
        else:
            rows = np.flatnonzero(np.isin(units, order[enough]))
            folds[rows] = deal(labels[rows], np.unique(units[rows], return_inverse=True)[1], splits, seed, 1)
    sizes = np.bincount(labels)
    for fold in range(folds.max() + 1):
        lost = np.bincount(labels[folds == fold], minlength=len(sizes)) == sizes
        folds[np.isin(units, units[lost[labels]])] = -1
    return np.unique(np.append(folds, -1), return_inverse=True)[1][:-1] - 1


@dataclass(frozen=True)
class Folds:
    """Some images of a collection, by rising id, each in a fold."""

    positions: np.ndarray  # in the collection
    ids: np.ndarray
    labels: np.ndarray
    numbers: np.ndarray  # of their folds
    seed: int = 0

    @staticmethod
    def of(images: Collection, numbers: np.ndarray, seed: int = 0) -> "Folds":
        positions = np.flatnonzero(numbers >= 0)
        return Folds(positions, images.ids[positions], images.labels[positions], numbers[positions], seed)

    @staticmethod
    def for_choosing(images: Collection, classes: int, seed: int) -> "Folds":
        """Five folds for a small problem, three for a larger one, and one of bounded size for many images."""
        count = len(images)
        splits = 5 if (count <= 600 and classes <= 50) or count > _ALL_HELD_OUT else 3
        units = units_of(images, max(splits, math.ceil(count / _MOST_HELD_OUT)))
        return Folds.of(images, inner_folds(images.labels, units, splits, seed), seed)

    @staticmethod
    def of_groups(images: Collection) -> "Folds":
        """A fold for each group of several images."""
        numbers = images.groups.numbers
        return Folds.of(images, np.where(np.bincount(numbers)[numbers] > 1, numbers, -1))

    @property
    def count(self) -> int:
        return int(self.numbers.max(initial=-1)) + 1

    @property
    def key(self) -> str:
        return fingerprint(np.c_[self.ids, self.numbers])

    def of_images(self, ids: np.ndarray) -> np.ndarray:
        """The fold of each, or −1 if it is never held out."""
        places = np.searchsorted(self.ids, ids)
        return np.where(np.append(self.ids, -1)[places] == ids, np.append(self.numbers, -1)[places], -1)

    def sample(self, most: float) -> np.ndarray:
        """The positions in the collection of up to `most` held-out images."""
        if len(self.ids) <= most:
            return self.positions
        return self.positions[even_sample(self.labels, int(most), self.seed)]


_NONE = np.zeros(0, np.int64)
NO_FOLDS = Folds(_NONE, _NONE, _NONE, _NONE)
