import numpy as np
import pytest

from dpatch.ann.index import resident_bytes
from dpatch.cells.graph import neighbour_graph
from dpatch.cells.layout import (
    CELL_CAP,
    Layout,
    cells_within,
    cut_cells,
    group_regions,
    is_coded,
    regions_within,
)
from dpatch.cells.rounding import Grids, restored, rounded
from dpatch.cells.shard import Search, Shard
from dpatch.kernels.blocks import GROUP, ID, LABEL, numbered, pack, unpack
from dpatch.kernels.scan import scan
from dpatch.kernels.scores import Probes, Queries
from tests.oracles import photo_patches, recall, squared_distances, with_tangents


class Built:
    def __init__(self):
        self.vectors, self.queries = photo_patches(6000, 0), Queries.of(photo_patches(400, 1))
        tags = numbered(6000)
        tags[:, GROUP] = np.arange(6000) % 2
        self.cut = cut_cells(self.vectors, tags, np.zeros(6000, int), 40, np.random.default_rng(0))
        self.cells = pack(self.vectors[self.cut.order], tags[self.cut.order], self.cut.sizes)
        self.centres, self.radii = self.cut.routing["centres"], self.cut.routing["radii"]
        self.arrays = {"vectors": unpack(self.cells.blocks), "tags": self.cells.tags}
        self.arrays["graph"] = neighbour_graph(self.cells, self.centres)
        self.probes = Probes.of(np.full(400, 2), scan(pack(self.centres), self.queries, 2).slots.ravel())

    def shard(self, removed=(), read=None, coded=None):
        def fetch(ranges):
            if read is not None:
                read.extend(ranges)
            return [
                {name: array[start:stop] for name, array in self.arrays.items()} for start, stop in ranges
            ]

        def retag(tags):
            tags[np.isin(tags[:, GROUP], removed), ID] = -1

        coded = self.coded if coded is None else coded
        return Shard(self.cells.starts, 36, fetch, retag, has_graph=True, coded=coded)


@pytest.fixture(scope="module")
def arrays():
    return Built()


@pytest.fixture(params=["floats", "bytes"])
def built(arrays, request):
    arrays.coded = request.param == "bytes"
    return arrays


def test_walking_the_graph_raises_recall_at_a_fixed_number_of_probes(built):
    truth = squared_distances(built.queries.rows[:, 0], built.vectors).min(axis=1, keepdims=True)
    recalls = [
        recall(built.shard().search(built.queries, built.probes, Search(1, width=width))[0].distances, truth)
        for width in (0, 1, 8)
    ]
    assert recalls[0] < recalls[1] <= recalls[2] and recalls[2] > recalls[0] + 0.03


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


def test_the_graph_lists_the_true_neighbours(arrays):
    ids, graph = arrays.cells.tags[:, ID], arrays.arrays["graph"]
    truth = np.argsort(squared_distances(arrays.vectors[:500], arrays.vectors), axis=1)[:, 1:13]
    listed = ids[graph[np.argsort(np.where(ids < 0, 6000, ids))[:500]]]
    assert (listed[:, :, None] == truth[:, None]).any(axis=1).mean() >= 0.9
    assert (graph != np.arange(len(graph))[:, None]).all() and (graph[ids < 0] == -1).all()


def test_cells_are_capped_even_when_vectors_are_equal(arrays):
    vectors = np.r_[arrays.vectors[:1500], np.zeros((500, 36), np.float32)]
    cut = cut_cells(vectors, numbered(2000), np.zeros(2000, int), 40, np.random.default_rng(0))
    assert cut.sizes.max() <= CELL_CAP * 40 and np.array_equal(np.sort(cut.order), np.arange(2000))


def test_rounding_moves_a_value_by_half_a_step_of_its_cell(arrays):
    vectors, (tags, starts) = arrays.arrays["vectors"], arrays.cells[1:]
    levels, *grids = rounded(vectors, tags, starts)
    back = restored(levels[100:], 100, starts, Grids(*grids))
    for start, stop in zip(starts[starts >= 100], starts[starts >= 100][1:], strict=False):
        filled = start + np.flatnonzero(tags[start:stop, ID] >= 0)
        assert (
            np.abs(back[filled - 100] - vectors[filled]) <= np.ptp(vectors[filled], axis=0) / 509 + 1e-6
        ).all()


def test_regions_are_grouped_with_their_neighbours_by_weight():
    groups = group_regions(np.arange(12.0)[:, None], np.array([3.0] * 3 + [1.0] * 9), 2)
    assert sorted(sorted(group.tolist()) for group in groups) == [[0, 1, 2], list(range(3, 12))]


def test_layouts_grow_gently():
    million, billion = Layout.of(10**6, 0, True), Layout.of(10**9, 0, True)
    assert million.shards >= 8 and billion.shards == 1000 and billion.regions < 10_000


@pytest.mark.parametrize("tangents", [0, 3])
def test_cells_within_a_bound_hold_the_true_neighbours(arrays, tangents):
    queries = Queries.of(with_tangents(arrays.queries.rows[:60, 0], tangents, np.random.default_rng(0)))
    shard = arrays.shard(coded=not tangents)
    exact = shard.search(queries, None, Search(4))[0]
    near = cells_within(queries, exact.distances[:, -1], arrays.centres, arrays.radii)
    probes = Probes.of(near.sum(axis=1), np.nonzero(near)[1])
    assert np.array_equal(shard.search(queries, probes, Search(4))[0].ids, exact.ids)
    assert not near.all()


def test_regions_within_a_bound_hold_every_vector_that_is():
    vectors, queries, regions = photo_patches(3000, 0), photo_patches(200, 1), photo_patches(40, 2)
    truth, homes = squared_distances(queries, vectors), squared_distances(vectors, regions).argmin(axis=1)
    bounds, own = np.sort(truth, axis=1)[:, 9], regions[squared_distances(queries, regions).argmin(axis=1)]
    near = regions_within(queries, bounds, own, regions)
    assert near[:, homes][truth <= bounds[:, None]].all() and near.mean() < 0.5
    assert regions_within(queries, np.full(200, np.inf), own, regions).all()
    assert regions_within(regions, np.zeros(40), regions, regions).diagonal().all()
    assert cells_within(Queries.of(regions), np.zeros(40), regions, np.zeros(40)).diagonal().all()


@pytest.mark.parametrize("dimensions", [1, 9, 40, 300])
@pytest.mark.parametrize("graph", [False, True])
def test_a_shard_takes_no_more_memory_than_is_set_aside(dimensions, graph):
    starts = np.arange(0, 4097, 256)
    forms = {False, is_coded(dimensions, 0)}
    most = max(Shard(starts, dimensions, None, None, has_graph=graph, coded=own).nbytes for own in forms)
    assert most <= resident_bytes(4096 / 1.05, dimensions, graph) <= 1.1 * most


def test_a_walk_lists_each_class_once(built):
    tags = built.arrays["tags"].copy()
    tags[:, LABEL] = tags[:, ID] % 5
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(built.arrays, "tags", tags)
        scanned, walked = (
            built.shard().search(built.queries, built.probes, Search(5, True, width))[0] for width in (0, 8)
        )
    assert all(len(set(labels[labels >= 0])) == (labels >= 0).sum() for labels in walked.labels)
    assert (walked.distances <= scanned.distances).all() and (walked.distances < scanned.distances).any()


def test_many_neighbours_are_the_same_in_portions(built, monkeypatch):
    whole = built.shard().search(built.queries, built.probes, Search(50))[0]
    monkeypatch.setattr("dpatch.cells.shard._QUEUED", 3000)
    portions = built.shard().search(built.queries, built.probes, Search(50), whole.distances[:, -1].copy())[0]
    assert np.array_equal(portions.ids, whole.ids) and (whole.ids[:, 0] >= 0).all()
