"""Incremental PCA's sums: each task gives the moments of its patches, and the coordinator merges them."""

import functools
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from dpatch.describe.training import PatchPart, TrainingPatches, View
from dpatch.features.projection import Moments
from dpatch.runtime.runner import bundles

Rows = Callable[[View], Iterable[np.ndarray]]


def pca_sample(values: int) -> int:
    """The most patches that PCA looks at. Small ones need fewer, and large ones cost their size squared."""
    return int(np.clip(min(2e10 / values**2, 100 * values**2), 30_000, 1_000_000))


def _moments(parts: Sequence[PatchPart], rows_of: Rows, values: int) -> Moments:
    def batches() -> Iterator[np.ndarray]:
        waiting = [np.zeros((0, values), np.float32)]
        for rows in (rows for part in parts for view in part.views() for rows in rows_of(view)):
            waiting.append(rows)
            if sum(map(len, waiting)) >= max(2048, 2 * values):
                yield np.concatenate(waiting)
                del waiting[1:]
        yield np.concatenate(waiting)

    return functools.reduce(operator.add, map(Moments.of, batches()))


def moments_of(training: TrainingPatches, rows_of: Rows, values: int, most: int = 0) -> Moments:
    """`rows_of` gives a view's patches before their projection, each of so many `values`."""
    sample = [
        part.thinned((most or pca_sample(values)) / training.total, training.settings.seed)
        for part in training.parts
    ]
    groups = bundles(sample, [1] * len(sample), max(len(sample) / (8 if len(sample) < 512 else 64), 1))
    tasks = [functools.partial(_moments, group, rows_of, values) for group in groups]
    return training.job.runner.reduce("learn-projection", tasks)
