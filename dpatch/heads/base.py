"""What a head is: the way from patches to evidence for each class, and how that is learned and kept up."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from dpatch.ann.index import Index, Request
from dpatch.data.batches import Change
from dpatch.data.folds import Folds
from dpatch.describe.base import Descriptor, Need, Nothing, PatchSet
from dpatch.describe.training import TrainingPatches
from dpatch.kernels.shortlist import Neighbours
from dpatch.rules.novelty import GoodScores, Strangeness
from dpatch.rules.shares import sample_sums
from dpatch.settings import Settings
from dpatch.store.files import Store
from dpatch.store.records import Record


@dataclass(frozen=True)
class Evidence:
    """What the patches of a `PatchSet` give to each class. Predicting sums it, and explaining ranks it."""

    patches: PatchSet
    shares: Callable[[], np.ndarray] | None  # (patches, classes); None if only whole images are compared
    bias: np.ndarray | float = 0.0  # (classes,)
    # The scores (samples, classes), if the head has a quicker way to them than listing the shares. What the
    # shares leave of them is then the bias.
    sums: np.ndarray | None = None
    matches: Neighbours | None = None  # the training patches behind each patch's shares
    # Of the first sample, (n, 3): distance, class and id of the training images most like it, nearest first.
    similar: Callable[[], np.ndarray] | None = None
    strangeness: Sequence[Strangeness | None] = ()  # of each sample, from a head that `detects`

    def scores(self) -> np.ndarray:
        """(samples, classes)."""
        if self.sums is not None:
            return self.sums
        assert self.shares is not None
        return sample_sums(self.shares(), self.patches.counts) + self.bias


class Shape(NamedTuple):
    """Of a collection under one recipe."""

    images: int
    classes: int
    views: int  # images and their copies
    patches: float  # per view
    task_patches: float  # of one task's images


class Cost(NamedTuple):
    """What a head takes, in bytes."""

    stored: float = 0
    temporary: float = 0  # on the disk while it is built
    needs: tuple[Need, ...] = ()  # the memory of each kind of task
    resident: float = 0  # in each worker, whatever its memory
    cacheable: float = 0  # in the workers' caches, as far as there is room
    shards: int = 0  # of its index


@dataclass(frozen=True)
class Head:
    """A subclass needs a `State`, `fit` and `evidence`. By default, any change of the images is a new fit."""

    State: ClassVar[type[Record]] = Nothing

    # Whose settings it reads.
    stages: ClassVar[tuple[str, ...]] = ("index", "histograms", "rule")

    # Whether each patch looks up training patches, which it may do under the tangent distance. The scores
    # are then posteriors, and otherwise their logarithms.
    votes: ClassVar[bool] = False

    # Whether its one score says how strange an image is beside the good ones.
    detects: ClassVar[bool] = False

    # About as many patches as are worth scoring to calibrate it.
    calibration_patches: ClassVar[int] = 3_000_000

    store: Store
    settings: Settings
    classes: int
    state: Any
    tombstones: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))  # ids of removed images

    @classmethod
    def of(cls, training: TrainingPatches, state: Record, **more: Any) -> Self:
        return cls(training.job.store, training.settings, training.classes, state, **more)

    @classmethod
    def fit(cls, training: TrainingPatches) -> Self:
        raise NotImplementedError

    def evidence(self, patches: PatchSet) -> Evidence:
        raise NotImplementedError

    @classmethod
    def held_out(cls, training: TrainingPatches) -> "Head":
        """A head that scores each image of `training.folds` as if it had never seen that image's fold."""
        folds, images = training.folds, training.images
        rests = (images.without(folds.ids[folds.numbers == number]) for number in range(folds.count))
        heads = [cls.fit(replace(training, images=rest, pool=training.shared)) for rest in rests]
        return _ByFold(training.job.store, training.settings, training.classes, (folds, heads))

    def kept_scores(
        self, training: TrainingPatches, positions: np.ndarray, change: Change
    ) -> np.ndarray | None:
        """The scores of these training images, if it has a quicker way to them than describing each anew."""
        return None

    def apart(self, folds: Folds) -> Self:
        """A head that `votes`, with no patch of these images matching its own fold."""
        raise NotImplementedError

    @property
    def lookup(self) -> tuple[Index, Request] | None:
        """What each patch must find, in which index, for `PatchSet.matches`."""
        return None

    def outline(self, patches: PatchSet) -> PatchSet:
        """What `evidence` needs of the patches beside their matches."""
        return patches.outline()

    def good_scores(self, wholes: bool = False) -> GoodScores:
        """Of a head that `detects`: its samples', or those of the `wholes` that they are tiles of."""
        raise NotImplementedError

    def suspects(self) -> list[int]:
        """The ids of the training images that it took for defects."""
        return []

    def batch_size(self, descriptor: Descriptor, patches: float) -> float:
        """The most images of so many patches that one task should score."""
        return min(160_000 / patches, 2**22 / self.classes / patches)

    def added(self, new: TrainingPatches, every: TrainingPatches) -> Self:
        return self.fit(every)

    def removed(self, rest: TrainingPatches) -> Self:
        """`tombstones` are still those from before."""
        return self.fit(rest)

    def compacted(self, every: TrainingPatches) -> Self:
        """With no trace of the `tombstones`, and in as few segments as a new fit."""
        return self

    def exported(self) -> Self:
        """With only what `evidence` reads."""
        return self

    def discloses(self, class_sizes: np.ndarray) -> str:
        """What an export would hold from which training images can be rebuilt, if anything."""
        return "what its rule has learned from the training images"

    def embeddings(self, patches: PatchSet) -> np.ndarray:
        """(samples, n): by default the mean and the deviation of each one's vectors."""
        vectors, counts = patches.vectors, np.maximum(patches.counts, 1)[:, None]
        means, squares = (sample_sums(values, patches.counts) / counts for values in (vectors, vectors**2))
        return np.hstack([means, np.sqrt(np.maximum(squares - means**2, 0))], dtype=np.float32)

    def facts(self) -> dict[str, Any]:
        """For `dpatch info`."""
        return {}

    def cluster_weights(self) -> tuple[np.ndarray, np.ndarray] | None:
        """If it weighs clusters of patches: their centres (C, D), and weights (C, classes)."""
        return None

    @classmethod
    def cost(cls, shape: Shape, descriptor: Descriptor) -> Cost:
        return Cost()


class _ByFold(Head):
    def evidence(self, patches: PatchSet) -> Evidence:
        folds: Folds = self.state[0]
        scores = np.stack([head.evidence(patches).scores() for head in self.state[1]])
        return Evidence(patches, None, sums=scores[folds.of_images(patches.ids), np.arange(len(patches.ids))])
