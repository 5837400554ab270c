"""Which training images are held out when a setting is chosen, and in which folds."""

import math
from dataclasses import dataclass

import numpy as np

from dpatch.data.batches import Change, TrainingImages
from dpatch.data.image_shards import Collection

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


@dataclass(frozen=True)
class Validation:
    collection: Collection
    classes: int
    folds: np.ndarray  # of each image, or −1 if it is never held out
    seed: int

    @staticmethod
    def of(collection: Collection, classes: int, seed: int) -> "Validation":
        """Five folds for a small problem, three for a larger one, and one bounded fold for many images.

        Each class is dealt to the folds in short stretches of its listed order. Images that follow each
        other often show the same specimen, and would flatter the model if they fell on both sides.
        """
        labels, count = collection.labels, len(collection)
        ranks, sizes = ranks_in_class(labels), np.bincount(labels)[labels]
        hands = 5 if (count <= 600 and classes <= 50) or count > 3000 else 3
        hands = max(hands, math.ceil(count / _MOST_HELD_OUT))
        stretches = ranks // np.clip(sizes // (4 * hands), 1, _STRETCH)
        if count <= 3000:
            folds = (stretches + np.where(sizes < hands, labels, 0)) % hands
        else:
            folds = np.where(stretches % hands == 0, 0, -1)
        return Validation(collection, classes, np.where(sizes > 1, folds, -1), seed)

    @property
    def models(self) -> int:
        return int(self.folds.max()) + 1

    def positions(self, most: float = np.inf) -> np.ndarray:
        """In the collection, of up to `most` held-out images."""
        held = np.flatnonzero(self.folds >= 0)
        if len(held) <= most:
            return held
        return held[even_sample(self.collection.labels[held], int(most), self.seed)]

    def images(self, positions: np.ndarray, change: Change = 0) -> TrainingImages:
        return TrainingImages(self.collection, positions, change)
