"""The records of a stored index."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

from dpatch.store.records import Record
from dpatch.store.segments import Ref


class ShardRecord(Record, frozen=True):
    rows: Ref
    count: int  # distinct vectors
    cells: int
    graph: Ref | None = None  # the segment that holds it


class Tuning(Record, frozen=True):
    efforts: dict[str, float]  # of the router, by k
    width: int  # of the walk; 0 for none
    worst_rounding: bool  # whether a scan in bytes must allow for that, and not only for the likely one
    # As measured on sample queries, for k = 1.
    recall: float
    probes: float
    visits: float
    work: float = 0.0  # in scanned vectors
    for_any_k: bool = False  # whether `efforts` goes up to many neighbours. For more, all cells are scanned.

    def effort(self, k: int) -> float:
        """That of the next k which was measured; or if many were not, a power law through 1 and 10."""
        if self.for_any_k:
            enough = [own for own in self.efforts if int(own) >= k]
            return self.efforts[min(enough, key=int)] if enough else math.inf
        one = self.efforts["1"]
        growth = math.log10(self.efforts.get("10", 2 * one) / one)
        return one * k ** max(growth, 0.25 if k > 10 else 0)


class Tier(Record, frozen=True):
    """The vectors of one build. With no tuning, it is searched exactly."""

    count: int
    dimensions: int
    variance: float  # the mean over the dimensions
    shards: list[ShardRecord]
    router: Ref | None = None
    tuning: Tuning | None = None
    ignored: list[
        float
    ] = []  # a unit direction that was taken out of the vectors, after their variance was measured

    @property
    def distinct(self) -> int:
        return sum(shard.count for shard in self.shards)

    @property
    def first_cells(self) -> list[int]:
        """Of each shard, with cells counted through all shards; then their number."""
        return [0, *itertools.accumulate(shard.cells for shard in self.shards)]

    @property
    def has_graph(self) -> bool:
        return self.shards[0].graph is not None


def describe_tiers(tiers: Sequence[Tier]) -> dict[str, Any]:
    """Probes and visits are means per query. The recall is that of the worst tier."""
    tunings = [tier.tuning for tier in tiers if tier.tuning]
    width = max((tuning.width for tuning in tunings), default=0)
    shards = [shard for tier in tiers for shard in tier.shards]
    exact = [shard for tier in tiers if not tier.tuning for shard in tier.shards]
    return {
        "index": "nndescent" if width else "scan" if tunings else "exact",
        "vectors": sum(tier.count for tier in tiers),
        "dimensions": tiers[0].dimensions,
        "tiers": len(tiers),
        "shards": len(shards),
        "largest_shard": max(shard.count for shard in shards),
        "cells": sum(shard.cells for shard in shards),
        "probes": round(sum(tuning.probes for tuning in tunings) + sum(shard.cells for shard in exact), 1),
        "shards_visited": round(sum(tuning.visits for tuning in tunings) + len(exact), 2),
        "walk_width": width,
        "recall": round(min((tuning.recall for tuning in tunings), default=1.0), 4),
    }
