"""Which training images are held out when a setting is chosen, and in which folds."""

import itertools
import math
import warnings
from dataclasses import dataclass

import numpy as np

from dpatch.data.image_shards import Collection
from dpatch.store.files import digest

_MOST_HELD_OUT = 5000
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


def deal(labels: np.ndarray, classes: int, seed: int) -> np.ndarray:
    """Each image's fold, or −1: five folds for a small problem, three for a larger, one of bounded size for many.

    Each class is dealt to the folds in short stretches of its listed order. Images that follow each
    other often show the same specimen, and would flatter the model if they fell on both sides.
    """
    from sklearn.model_selection import StratifiedKFold

    count = len(labels)
    ranks, sizes = ranks_in_class(labels), np.bincount(labels)[labels]
    splits = 5 if (count <= 600 and classes <= 50) or count > 3000 else 3
    splits = max(splits, math.ceil(count / _MOST_HELD_OUT))
    stretches = ranks // np.clip(sizes // (4 * splits), 1, _STRETCH)
    _, firsts, units = np.unique(labels * np.int64(count) + stretches, return_index=True, return_inverse=True)
    # A class of one image keeps it.
    dealt, folds = np.flatnonzero(sizes[firsts] > 1), np.full(len(firsts), -1)
    if len(dealt):
        splits = min(splits, np.bincount(labels[firsts[dealt]]).max())
        with warnings.catch_warnings(action="ignore"):  # of classes that are not in every fold
            parts = StratifiedKFold(splits, shuffle=True, random_state=seed).split(
                dealt, labels[firsts[dealt]]
            )
            for fold, (_, part) in enumerate(itertools.islice(parts, splits if count <= 3000 else 1)):
                folds[dealt[part]] = fold
    return folds[units]


@dataclass(frozen=True)
class Folds:
    """The held-out images of a collection, by rising id. It is small enough to go with every task."""

    positions: np.ndarray  # in the collection
    ids: np.ndarray
    labels: np.ndarray
    numbers: np.ndarray  # of their folds
    seed: int

    @staticmethod
    def of(images: Collection, classes: int, seed: int) -> "Folds":
        numbers = deal(images.labels, classes, seed)
        positions = np.flatnonzero(numbers >= 0)
        return Folds(positions, images.ids[positions], images.labels[positions], numbers[positions], seed)

    @property
    def count(self) -> int:
        return int(self.numbers.max(initial=-1)) + 1

    @property
    def key(self) -> str:
        return digest(self.ids.tolist(), self.numbers.tolist())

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
NO_FOLDS = Folds(_NONE, _NONE, _NONE, _NONE, 0)
