"""What the histogram rules share: a codebook, and the training images' histograms under it."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, Self, cast

import numpy as np
from scipy import sparse

from dpatch.ann.codebook import learn_codebook, sample_size
from dpatch.clustering import lbg
from dpatch.data.batches import Batch, Change, TrainingImages, cut
from dpatch.describe.base import Descriptor, Need, PatchSet
from dpatch.describe.training import PatchPart, TrainingPatches
from dpatch.features.histograms import Quantiser
from dpatch.heads.base import Cost, Head, Shape
from dpatch.heads.histograms.shards import MOST_ENTRIES, HistogramShard, Rows, rewritten, write_rows
from dpatch.runtime.arrays import fingerprint
from dpatch.runtime.cache import CACHE, arrays_of, key_of
from dpatch.runtime.runner import bundles
from dpatch.settings import Settings
from dpatch.store.files import digest
from dpatch.store.records import Record
from dpatch.store.segments import Ref

# Bounds on one scoring task.
_TASK_PATCHES, TASK_VALUES = 160_000, 2**21

# Each task that counts leaves a segment or more.
_MOST_TASKS = 2048

Entries = tuple[np.ndarray, np.ndarray]  # of one histogram: the values that are not 0, and their bins


def _entries(histogram: np.ndarray) -> Entries:
    bins = np.flatnonzero(histogram != 0)
    return histogram[bins], bins.astype(np.int32)


def _stacked(rows: Sequence[Entries], bins: int) -> sparse.csr_array:
    values, columns = map(np.concatenate, zip(*rows, strict=True))
    starts = np.cumsum([0, *(len(row) for row, _ in rows)], dtype=np.int32)
    return sparse.csr_array((values, columns, starts), (len(rows), bins))


def codebook_effort(settings: Settings) -> lbg.Effort:
    """Soft assignment blurs the codebook, which therefore need not be as fine."""
    return lbg.QUICK if settings.assignment == "soft" else lbg.THOROUGH


class Counted(Record, frozen=True, kw_only=True):
    codebook: Ref
    histograms: list[HistogramShard] = []


@dataclass(frozen=True)
class HistogramHead(Head):
    stages = ("histograms", "rule")

    # Whether every bin of every row is in use, whatever the settings.
    always_dense: ClassVar[bool] = False

    @classmethod
    def started(cls, training: TrainingPatches, codebook: Ref) -> Record:
        """Its `State` before any image is counted."""
        return cls.State(codebook=codebook)  # type: ignore[call-arg]

    @classmethod
    def bins_for(cls, descriptor: Descriptor) -> int:
        return descriptor.settings.bins

    @property
    def bins(self) -> int:
        return self.settings.bins

    @classmethod
    def counted(cls, training: TrainingPatches) -> Self:
        """With the codebook and the histograms of the whole pool, but no rule yet."""
        settings, training = training.settings, training.shared
        shape = (settings.clusters, training.descriptor.dimensions)
        codebook = learn_codebook(
            training.job.journal,
            "learn-codebook",
            training.key,
            training.parts,
            shape,
            settings.seed,
            effort=codebook_effort(settings),
        )
        return cls.of(training, cls.started(training, codebook))._with_histograms_of(training)

    def quantiser(self) -> Quantiser:
        centres = arrays_of(self.store, self.state.codebook)["centres"]
        recipe = digest(self.settings.of_stages("histograms"))
        key = ("quantiser", *key_of(self.store, self.state.codebook), recipe)
        return CACHE.get(key, partial(Quantiser, centres, self.settings), lambda _: 3 * centres.nbytes)

    def pooler(self) -> Callable[[PatchSet, slice], np.ndarray]:
        """What gives the row (bins,) of one image's patches."""
        quantiser = self.quantiser()
        return lambda patches, span: quantiser.histogram(patches.vectors[span], patches.positions[span])

    def embeddings(self, patches: PatchSet) -> np.ndarray:
        return self.histograms(patches).toarray()

    def histograms(self, patches: PatchSet) -> sparse.csr_array:
        """(samples, bins)."""
        pooled = self.pooler()
        return _stacked([_entries(pooled(patches, span)) for span in patches.spans()], self.bins)

    def _count_parts(self, parts: Sequence[PatchPart]) -> list[HistogramShard]:
        descriptor, views = parts[0].descriptor, (view for part in parts for view in part.views())
        return self._count(
            (descriptor.describe(view.image, view.id, view.points), view.label) for view in views
        )

    def _count_batch(self, descriptor: Descriptor, batch: Batch) -> list[HistogramShard]:
        return self._count(
            (descriptor.describe(cast(np.ndarray, one.image), one.id), -1) for one in batch.images()
        )

    def changed(
        self, training: TrainingPatches, positions: np.ndarray, change: Change
    ) -> list[HistogramShard]:
        """The histograms of at least these images after a `change`, which other folds can use too."""
        pool, job = training.shared.images, training.job
        positions = np.searchsorted(pool.ids, training.images.ids[positions])
        if training.pool and 2 * len(positions) > len(pool):
            positions = np.arange(len(pool))
        images, lean = TrainingImages(pool, positions, change), self._holding([])
        spans = cut(
            len(images),
            4 * _TASK_PATCHES / training.per_image / max(training.descriptor.dimensions / 64, 1),
            2,
        )
        tasks = [partial(lean._count_batch, training.descriptor, images.batch(*span)) for span in spans]
        key = digest(self._key(training.shared), fingerprint(positions), change)
        return [
            shard
            for some in job.journal.map("count-changed", key, tasks, into=list[HistogramShard])
            for shard in some
        ]

    def _key(self, training: TrainingPatches) -> str:
        return digest(
            training.key,
            self.bins,
            self.state.codebook,
            self.settings.of_stages("histograms"),
            self.settings.views,
        )

    def _count(self, described: Iterable[tuple[PatchSet, int]]) -> list[HistogramShard]:
        """Of single images with their labels."""
        pooled, shards = self.pooler(), []
        rows, owners, entries = list[Entries](), list[tuple[int, int]](), 0

        def flush() -> None:
            images, labels = np.array(owners).T
            shards.append(write_rows(self.store, Rows(_stacked(rows, self.bins), images, labels)))
            del owners[:], rows[:]

        for patches, label in described:
            rows.append(_entries(pooled(patches, slice(None))))
            owners.append((patches.ids[0], label))
            entries += len(rows[-1][0])
            if entries > MOST_ENTRIES // 2:
                flush()
                entries = 0
        if rows:
            flush()
        return shards

    def _with_histograms_of(self, training: TrainingPatches) -> Self:
        key = self._key(training)
        groups = bundles(
            training.parts, [part.count for part in training.parts], training.total / _MOST_TASKS
        )
        tasks = [partial(self._holding([])._count_parts, group) for group in groups]
        made = training.job.journal.map("count-clusters", key, tasks, into=list[HistogramShard])
        return self._holding([*self.state.histograms, *(shard for shards in made for shard in shards)])

    def _holding(self, histograms: list[HistogramShard]) -> Self:
        return replace(self, state=self.state.but(histograms=histograms))

    def _rewritten(self, training: TrainingPatches, groups: Sequence[Sequence[HistogramShard]]) -> Self:
        removed = training.images.removed
        key = digest([[shard.rows for shard in group] for group in groups], removed.tolist())
        tasks = [partial(rewritten, self.store, group) for group in groups]
        kept = training.job.journal.map("rewrite-histograms", key, tasks, removed, into=list[HistogramShard])
        return self._holding([shard for shards in kept for shard in shards])

    def added(self, new: TrainingPatches, every: TrainingPatches) -> Self:
        return self._with_histograms_of(new)

    def removed(self, rest: TrainingPatches) -> Self:
        return self._rewritten(rest, [[shard] for shard in self.state.histograms])

    def compacted(self, every: TrainingPatches) -> Self:
        shards = self.state.histograms
        return self._rewritten(every, bundles(shards, [shard.entries for shard in shards], MOST_ENTRIES // 2))

    def batch_size(self, descriptor: Descriptor, patches: float) -> float:
        entries = (
            self.bins
            if self.always_dense or self.settings.assignment == "soft"
            else min(self.bins, 4 * patches)
        )
        return min(
            _TASK_PATCHES / patches / max(descriptor.dimensions / 64, 1),
            TASK_VALUES / max(entries, 5 * self.classes),
        )

    def facts(self) -> dict[str, Any]:
        return {"clusters": self.settings.clusters}

    @classmethod
    def cost(cls, shape: Shape, descriptor: Descriptor) -> Cost:
        settings = descriptor.settings
        bins = cls.bins_for(descriptor)
        used: float = bins
        if settings.assignment == "hard" and not cls.always_dense:
            # As patches are alike, they fill about half the bins that they would fill at random.
            used *= -0.45 * math.expm1(-shape.patches * len(settings.pooling) / bins)
        stored = shape.views * min(8 * used, 4 * bins)
        drawn = sample_size(
            settings.clusters, codebook_effort(settings), math.ceil(shape.views * shape.patches)
        )
        sample = 4.0 * descriptor.dimensions * drawn
        need = Need(min(3 * stored, 4 * MOST_ENTRIES), "lower clusters or pooling")
        return Cost(stored, sample, (need,), cacheable=stored + sample)
