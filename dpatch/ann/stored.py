"""The rows of a stored index of floats, as parts from which another can be built."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from dpatch.ann.index import Index
from dpatch.ann.tiers import ShardRecord
from dpatch.ann.vectors import Frame, random_rows
from dpatch.cells.copies import PLACE
from dpatch.kernels.blocks import GROUP, ID, LABEL
from dpatch.kernels.scores import Queries
from dpatch.runtime.cache import opened
from dpatch.runtime.runner import Runner
from dpatch.store.files import Store


@dataclass(frozen=True)
class StoredVectors:
    """Those of one shard that are not `hidden`, and have one of any `labels`."""

    store: Store
    shard: ShardRecord
    hidden: np.ndarray
    labels: Sequence[int] | None
    frame: Frame
    into: Frame  # that of the index which is to be built
    total: int = 0
    share: float = 1.0
    seed: int = 0

    def rows(self) -> tuple[np.ndarray, np.ndarray]:
        """Each one's slot and tags, by rising id."""
        segment = opened(self.store, self.shard.rows)
        tags = segment["tags"]
        slots = np.flatnonzero(tags[:, ID] >= 0)
        if "owners" in segment.arrays:
            owners = segment["owners"]
            slots = np.setdiff1d(slots, owners[:, PLACE])
            shared = np.c_[owners[:, ID], tags[owners[:, PLACE], LABEL], owners[:, GROUP]]
            slots, tags = np.r_[slots, owners[:, PLACE]], np.r_[tags[slots], shared]
        else:
            tags = tags[slots]
        kept = ~np.isin(tags[:, ID], self.hidden) & (
            self.labels is None or np.isin(tags[:, LABEL], self.labels)
        )
        order = np.flatnonzero(kept)[np.argsort(tags[kept, ID])]
        return slots[order], tags[order]

    @property
    def count(self) -> int:
        return round(self.total * self.share)

    def thinned(self, share: float, seed: int) -> "StoredVectors":
        return replace(self, share=min(share, 1), seed=seed)

    def _values(self) -> tuple[np.ndarray, np.ndarray]:
        slots, tags = self.rows()
        some = random_rows(len(slots), self.share, np.random.default_rng([self.seed, tags[0, ID]]))
        return opened(self.store, self.shard.rows)["vectors"][slots[some]], tags[some]

    def load(self) -> tuple[np.ndarray, np.ndarray]:
        values, tags = self._values()
        return values if self.into == self.frame else self.into.vectors(self.frame.undone(values)), tags

    def queries(self) -> Queries:
        values, tags = self._values()
        same = self.into == self.frame and not self.frame.metric.extra
        return Queries.of(values if same else self.into.queries(self.frame.undone(values)), tags[:, GROUP])


def _counted(part: StoredVectors) -> int:
    return len(part.rows()[0])


def stored_parts(
    runner: Runner, index: Index, frame: Frame, labels: Sequence[int] | None = None, into: Frame | None = None
) -> list[StoredVectors]:
    parts = [
        StoredVectors(index.store, shard, index.hidden, labels, frame, into or frame)
        for _, shard in index.shards
    ]
    counts = runner.map("count-rows", [partial(_counted, part) for part in parts], quiet=True)
    return [replace(part, total=count) for part, count in zip(parts, counts, strict=True) if count]
