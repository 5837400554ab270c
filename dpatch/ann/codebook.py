"""Mini-batch LBG on the workers. They hold a shuffled sample, and the coordinator sees only its sums."""

import math
from collections.abc import Sequence
from functools import partial
from typing import TypedDict

import numpy as np

from dpatch.ann.vectors import Vectors
from dpatch.cells.copies import first_equal
from dpatch.clustering import lbg
from dpatch.runtime.cache import arrays_of
from dpatch.runtime.journal import Journal
from dpatch.store.files import Store, digest
from dpatch.store.segments import Ref, write_segment

# Distances that are worth a task of their own.
_TASK_DISTANCES = 2e8


class _Pool(TypedDict):
    vectors: Ref
    count: int


def _draw(store: Store, parts: Sequence[Vectors], seed: Sequence[int], distinct: bool) -> _Pool:
    vectors = np.concatenate([part.load()[0] for part in parts])
    if distinct:
        vectors = vectors[np.unique(first_equal(vectors))]
    shuffled = vectors[np.random.default_rng(seed).permutation(len(vectors))]
    return _Pool(vectors=write_segment(store, "sample", {"vectors": shuffled}), count=len(vectors))


def _statistics(
    store: Store, windows: Sequence[tuple[Ref, list[slice]]], codebook: lbg.Codebook
) -> lbg.Statistics:
    batch = [arrays_of(store, ref)["vectors"][rows] for ref, slices in windows for rows in slices]
    return lbg.statistics(np.concatenate(batch), codebook)


def sample_size(clusters: int, effort: lbg.Effort, total: int) -> int:
    return min(max(*(step.batch for step in lbg.schedule(clusters, effort)), 20_000), total)


def draw_sample(
    journal: Journal,
    key: str,
    parts: Sequence[Vectors],
    shape: tuple[int, ...],
    seed: int,
    even: bool,
    effort: lbg.Effort,
) -> list[_Pool]:
    """For a codebook of this shape, in shuffled segments."""
    (size, dimensions), total = shape, sum(part.count for part in parts)
    wanted = sample_size(size, effort, total)
    sample = [part.thinned(wanted / total, seed + 1) for part in parts]
    count = min(max(math.ceil(wanted * dimensions / 2**21), 4), len(sample))
    tasks = [partial(_draw, journal.store, sample[n::count], (seed, n), even) for n in range(count)]
    return [
        pool
        for pool in journal.map("draw-sample", digest(key, size, seed, even, effort), tasks)
        if pool["count"]
    ]


def learn_codebook(
    journal: Journal,
    stage: str,
    key: str,
    parts: Sequence[Vectors],
    shape: tuple[int, int],
    seed: int,
    *,
    even: bool = False,
    effort: lbg.Effort = lbg.THOROUGH,
) -> Ref:
    """A segment with `centres` of the given shape (clusters, dimensions), and the `counts` of the last batch.

    `even` clusters have about equally many distinct vectors.
    """
    store, runner, (size, dimensions) = journal.store, journal.runner, shape
    vectors_key, key, steps = key, digest(key, size, seed, even, effort), lbg.schedule(size, effort)

    def learn() -> Ref:
        pools = draw_sample(journal, vectors_key, parts, shape, seed, even, effort)
        drawn = sum(pool["count"] for pool in pools)

        checkpoint = journal.checkpoint(stage, key)
        saved = checkpoint.load()
        codebook = lbg.Codebook(saved["centres"], saved["axes"]) if saved else lbg.start(dimensions)
        for number in range(int(saved["step"]) if saved else 0, len(steps)):
            runner.progress(stage, number, len(steps))
            seen, batch = sum(step.batch for step in steps[:number]), steps[number].batch
            windows = [
                (
                    pool["vectors"],
                    lbg.window(
                        pool["count"], seen * pool["count"] // drawn, -(-batch * pool["count"] // drawn)
                    ),
                )
                for pool in pools
            ]
            count = min(math.ceil(min(batch, drawn) * len(codebook.centres) / _TASK_DISTANCES), len(pools))
            sums = runner.reduce(
                stage,
                [partial(_statistics, store, windows[n::count]) for n in range(count)],
                codebook,
                quiet=True,
                resident=True,
            )
            codebook = lbg.advance(
                codebook, sums, steps[number].clusters, np.random.default_rng([seed, number]), even=even
            )
            if number + 1 < len(steps):
                checkpoint.save({**codebook._asdict(), "step": np.array(number + 1)})
        runner.progress(stage, len(steps), len(steps))
        # `advance` moves the clusters that had members to the front.
        counts = np.zeros(size)
        counts[: np.count_nonzero(sums.counts)] = sums.counts[sums.counts > 0]
        return write_segment(store, "codebook", {"centres": codebook.centres, "counts": counts})

    return journal.once(stage, key, learn)
