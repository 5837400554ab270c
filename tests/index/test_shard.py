import numpy as np
import pytest

from dpatch.index.graph import neighbour_graph
from dpatch.index.layout import CELL_CAP, Layout, cells_within, cut_cells, group_regions
from dpatch.index.shard import Search, Shard
from dpatch.kernels.blocks import GROUP, ID, numbered, pack, unpack
from dpatch.kernels.scan import scan
from dpatch.kernels.scores import Probes, Queries
from tests.oracles import photo_patches, recall, squared_distances, with_tangents


class Built:
    def __init__(self):
        self.vectors, self.queries = photo_patches(6000, 0), Queries.of(photo_patches(400, 1))
        self.vectors[:500] = self.vectors[0]
        tags = numbered(6000)
        tags[:, GROUP] = np.arange(6000) % 2
        self.cut = cut_cells(self.vectors, tags, np.zeros(6000, int), 40, np.random.default_rng(0))
        self.arrays = {"vectors": unpack(self.cut.cells.blocks), "tags": self.cut.cells.tags}
        self.arrays["graph"] = neighbour_graph(self.cut.cells, 0)
        self.probes = Probes.of(np.full(400, 2), scan(pack(self.cut.centres), self.queries, 2).slots.ravel())

    def shard(self, removed=(), read=None):
        def fetch(ranges):
            if read is not None:
                read.extend(ranges)
            return [
                {name: array[start:stop] for name, array in self.arrays.items()} for start, stop in ranges
            ]

        return Shard(self.cut.cells.starts, 36, True, fetch, np.array(removed))


@pytest.fixture(scope="module")
def built():
    return Built()


def test_walking_the_graph_raises_recall_at_a_fixed_number_of_probes(built):
    truth = squared_distances(built.queries.rows[:, 0], built.vectors).min(axis=1, keepdims=True)
    recalls = [
        recall(built.shard().search(built.queries, built.probes, Search(1, width=width))[0].distances, truth)
        for width in (0, 1, 8)
    ]
    assert recalls[0] < recalls[1] < recalls[2] and recalls[2] > recalls[0] + 0.04


def test_a_walk_lists_no_vector_twice_and_no_removed_one(built):
    found = built.shard(removed=[1]).search(built.queries, built.probes, Search(5, width=8))[0]
    for ids in found.ids:
        assert len(set(ids[ids >= 0])) == (ids >= 0).sum() and (ids[ids >= 0] % 2 == 0).all()


def test_one_query_reads_little_and_gets_the_answer_of_the_batch(built):
    how = Search(3, width=4)
    together = built.shard().search(built.queries, built.probes, how)[0]
    for q in range(20):
        read = []
        alone = built.shard(read=read).search(
            built.queries.take(slice(q, q + 1)), built.probes.take(q, q + 1), how
        )[0]
        assert np.array_equal(alone.ids[0], together.ids[q])
        assert sum(stop - start for start, stop in read) < 6000 / 2


def test_copies_of_a_vector_have_neighbours_other_than_each_other(built):
    ids = built.cut.cells.tags[:, ID]
    neighbours = built.arrays["graph"][(ids >= 0) & (ids < 500)]
    assert (ids[neighbours[neighbours >= 0]] >= 500).all() and (neighbours >= 0).any(axis=1).all()


def test_cells_are_capped_even_when_vectors_are_equal(built):
    cells = built.cut.cells
    assert np.add.reduceat(cells.tags[:, ID] >= 0, cells.starts[:-1]).max() <= CELL_CAP * 40
    assert np.array_equal(np.sort(cells.tags[cells.tags[:, ID] >= 0, ID]), np.arange(6000))


def test_regions_are_grouped_with_their_neighbours_by_weight():
    groups = group_regions(np.arange(12.0)[:, None], np.array([3.0] * 3 + [1.0] * 9), 2)
    assert sorted(sorted(group.tolist()) for group in groups) == [[0, 1, 2], list(range(3, 12))]


def test_layouts_grow_gently():
    million, billion = Layout.of(10**6, 0, True), Layout.of(10**9, 0, True)
    assert million.shards >= 8 and billion.shards == 1000 and billion.regions < 10_000


@pytest.mark.parametrize("tangents", [0, 3])
def test_cells_within_a_bound_hold_the_true_neighbours(built, tangents):
    queries = Queries.of(with_tangents(built.queries.rows[:60, 0], tangents, np.random.default_rng(0)))
    exact = built.shard().search(queries, None, Search(4))[0]
    probes = cells_within(queries, exact.distances[:, -1], built.cut.centres, built.cut.radii)
    assert np.array_equal(built.shard().search(queries, probes, Search(4))[0].ids, exact.ids)
    assert len(probes.cells) < 60 * len(built.cut.centres)
