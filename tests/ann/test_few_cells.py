"""A few queries read only their own cells of an index that is too large to keep, or is asked for the first time."""

import numpy as np
import pytest

from dpatch.ann.build import Space, build_tier
from dpatch.ann.index import Index, Request
from dpatch.ann.vectors import ArrayVectors, Frame
from dpatch.kernels.blocks import GROUP, ID, numbered
from dpatch.kernels.scores import Queries
from dpatch.runtime.cache import CACHE
from dpatch.runtime.job import Job
from dpatch.runtime.runner import ThreadRunner
from dpatch.settings import Settings
from dpatch.store.files import Store


@pytest.mark.parametrize("group_shift", [None, 7], ids=["floats", "bytes"])
def test_they_find_what_whole_shards_give(group_shift, tmp_path):
    rng, store, tags = np.random.default_rng(0), Store.at(tmp_path), numbered(30_000)
    vectors = rng.normal(size=(20_000, 6)).astype(np.float32)[rng.integers(20_000, size=30_000)]
    tags[:, GROUP] = tags[:, ID] >> 7
    parts, settings = [ArrayVectors(vectors, tags, Frame([0.0] * 6))], Settings(index="scan", shard_size=6000)
    tier = build_tier(Job(ThreadRunner()).within(store), "key", parts, Space(6, 0, group_shift), settings)
    index, queries = Index(store, [tier], removed=np.arange(40)), Queries.of(vectors[::3000])

    CACHE.clear()
    CACHE.resize(index.nbytes - 1)
    few, kept = index.search(queries, Request(12, few=True)), CACHE.size
    CACHE.clear()
    CACHE.resize(2 * index.nbytes)
    first, kept_at_first = index.search(queries, Request(12)), CACHE.size
    whole = index.search(queries, Request(12))
    assert all(map(np.array_equal, [*few, *first], [*whole, *whole]))
    assert (np.diff(few.distances) == 0).any(), "some hits should be owners of one vector"
    assert 4 * max(kept, kept_at_first) < CACHE.size
