import dask.array
import numpy as np
import pytest
import zarr
from distributed import get_task_stream
from scipy.spatial.distance import cdist

from dpatch import InputError, PatchIndex, StoreError
from dpatch.ann.index import Index, Request
from dpatch.data.rows import Rows
from dpatch.kernels.blocks import GROUP
from dpatch.kernels.scores import Queries
from dpatch.runtime.clusters import local_cluster
from dpatch.store.files import Store
from tests.oracles import photo_patches, recall, squared_distances


@pytest.fixture(scope="module")
def data():
    """Real patches, a fifth of them copies of a few; queries; and the true distances."""
    vectors, queries = photo_patches(20_000, 0), photo_patches(1000, 1)
    vectors[::5] = vectors[np.arange(4000) % 3]
    return vectors, queries, squared_distances(queries, vectors)


@pytest.fixture(scope="module")
def scanning(data, tmp_path_factory):
    path = tmp_path_factory.mktemp("index") / "scan.zarr"
    return PatchIndex.build(
        data[0], path, np.array(list("cab"))[np.arange(20_000) % 3], index="scan", shard_size=3000
    )


def test_nndescent_shards_built_on_workers_hold_their_recall(data, tmp_path):
    vectors, queries, truth = data
    here = PatchIndex.build(vectors, tmp_path / "here.zarr", index="nndescent", shard_size=6000)
    with local_cluster(2) as client, get_task_stream(client) as stream:
        index = PatchIndex.build(vectors, tmp_path / "index.zarr", index="nndescent", shard_size=6000)
        distances, ids = index.search(queries)
    builders = [task["worker"] for task in stream.data if task["key"].startswith("link_neighbours")]
    facts = index.info()
    assert len(builders) == facts["shards"] >= 4 and len(set(builders)) == 2
    assert facts["index"] == "nndescent" and facts["walk_width"] >= 1 and facts["largest_shard"] <= 6000
    assert recall(distances, truth.min(axis=1, keepdims=True)) >= 0.94 and facts["recall"] >= 0.95
    assert np.array_equal(ids, here.search(queries)[1])


@pytest.mark.parametrize("k", [1, 4, 10, 40, 300, 1000, 3000])
def test_the_recall_holds_for_any_k(data, scanning, k):
    _, queries, truth = data
    distances, ids = scanning.search(queries, k)
    assert scanning.info()["index"] == "scan"
    np.testing.assert_allclose(distances, np.take_along_axis(truth, ids, axis=1), rtol=1e-4, atol=1e-9)
    assert recall(distances, np.sort(truth, axis=1)[:, :k]) >= 0.94
    assert (np.diff(np.sort(ids, axis=1), axis=1) > 0).all()


def test_asking_for_all_gives_all_in_any_batch(data, scanning):
    ids = scanning.search(data[1][:100], 20_000)[1]
    assert (np.sort(ids, axis=1) == np.arange(20_000)).all()
    assert np.array_equal(scanning.search(data[1][7:8], 20_000)[1], ids[7:8])


def test_per_class_columns_follow_the_sorted_labels(data, scanning):
    _, queries, truth = data
    distances, ids = scanning.search_per_class(queries)
    assert scanning.classes.tolist() == ["a", "b", "c"]
    for column, first in enumerate((1, 2, 0)):
        assert (ids[ids[:, column] >= 0, column] % 3 == first).all()
        assert recall(distances[:, [column]], truth[:, first::3].min(axis=1, keepdims=True)) >= 0.9


def test_sending_queries_to_the_shards_gives_the_same_answer(data, scanning, monkeypatch):
    expected = (
        scanning.search(data[1], 3),
        scanning.search_per_class(data[1]),
        scanning.search(data[1][:40], 100),
    )
    monkeypatch.setattr("dpatch.runtime.runner.Runner.cache", 100_000)
    monkeypatch.setattr("dpatch.verbs.search_vectors.TASK_BYTES", 8_000)
    monkeypatch.setattr("dpatch.ann.lookup._look_up_here", None)
    assert np.array_equal(scanning.search(data[1], 3), expected[0])
    assert np.array_equal(scanning.search_per_class(data[1]), expected[1])
    assert np.array_equal(scanning.search(data[1][:40], 100), expected[2])


@pytest.mark.parametrize("kind", ["exact", "scan"])
def test_a_held_out_query_matches_nothing_of_its_fold(data, tmp_path, kind):
    vectors, groups, folds = data[0], np.arange(20_000) // 100, np.arange(200, dtype=np.int8) % 4 - 1
    built = PatchIndex.build(vectors, tmp_path / "i.zarr", groups=groups, index=kind, shard_size=8000)
    store, rows = Store.at(tmp_path / "i.zarr"), np.flatnonzero(folds[groups] >= 0)[::31]
    index = Index(
        store, built._stored.manifest.tiers, folded=np.flatnonzero(folds >= 0), folds=folds[folds >= 0]
    )
    found = index.search(Queries.of(vectors[rows], groups[rows]), Request(1))
    truth, own = squared_distances(vectors[rows], vectors), folds[groups[rows], None]
    truth[own == folds[groups]] = np.inf
    assert (folds[groups[found.ids]] != own).all()
    assert not index.search(Queries.of(vectors[-50:]), Request(1)).distances.any()
    assert recall(found.distances, truth.min(axis=1, keepdims=True)) >= (1 if kind == "exact" else 0.94)


def test_dimensions_that_round_alike_cost_no_recall(scanning, tmp_path):
    vectors, queries = np.split(np.random.default_rng(0).standard_normal((23_000, 6)), [20_000])
    index = PatchIndex.build(
        vectors.repeat(42, 1), tmp_path / "i", index="scan", recall=0.995, shard_size=8000
    )
    truth = 42 * squared_distances(queries, vectors).min(axis=1, keepdims=True)
    assert index.info()["index"] == "scan" and recall(index.search(queries.repeat(42, 1))[0], truth) >= 0.995

    assert (
        index._stored.manifest.tiers[0].tuning.worst_rounding
        and not scanning._stored.manifest.tiers[0].tuning.worst_rounding
    )


def test_exact_is_exact_across_shards_and_after_reopening(data, tmp_path):
    vectors, queries, truth = data
    PatchIndex.build(
        dask.array.from_array(vectors, 7000), tmp_path / "exact.zarr", index="exact", shard_size=6000
    )
    index = PatchIndex.open(tmp_path / "exact.zarr")
    np.testing.assert_allclose(
        index.search(queries, 4)[0], np.sort(truth, axis=1)[:, :4], rtol=1e-4, atol=1e-9
    )
    assert index.search(vectors[15:16], 3)[1].tolist() == [[0, 15, 30]]


def test_one_vector_many_times_still_obeys_the_cap(tmp_path):
    index = PatchIndex.build(np.ones((5000, 3)), tmp_path / "same.zarr", index="scan", shard_size=700)
    assert index.info()["largest_shard"] <= 700 and len(index) == 5000
    assert index.search(np.zeros((1, 3)), 2)[0].tolist() == [[3, 3]]


def test_a_large_offset_costs_no_recall(data, tmp_path):
    vectors, queries, truth = data
    index = PatchIndex.build(
        vectors.astype(float) + 1e5, tmp_path / "far.zarr", index="scan", shard_size=10_000
    )
    ids = index.search(queries.astype(float) + 1e5)[1]
    assert index.info()["index"] == "scan"
    assert recall(np.take_along_axis(truth, ids, axis=1), truth.min(axis=1, keepdims=True)) >= 0.94


def test_more_neighbours_than_vectors_and_no_queries(tmp_path):
    index = PatchIndex.build([[0.0], [2.0]], tmp_path / "two.zarr")
    distances, ids = index.search([[1.5]], 3)
    assert distances.tolist() == [[0.25, 2.25, np.inf]] and ids.tolist() == [[1, 0, -1]]
    assert index.search(np.zeros((0, 1)))[1].shape == (0, 1)


def test_bad_input_is_named(scanning, tmp_path):
    for call, words in [
        (lambda: scanning.search(np.zeros((2, 5))), "5 dimensions"),
        (lambda: scanning.search(np.zeros(36)), "shape"),
        (lambda: scanning.search(np.full((1, 36), np.nan)), "NaN"),
        (lambda: scanning.search(np.zeros((1, 36)), 0), "k cannot be 0"),
        (lambda: scanning.search(np.zeros((1, 36)), 10**10), "give at most 65,536"),
        (lambda: PatchIndex.build([[np.inf]], tmp_path / "a"), "infinity"),
        (lambda: PatchIndex.build(np.zeros((0, 3)), tmp_path / "a"), "no vectors"),
        (lambda: PatchIndex.build(np.eye(3), tmp_path / "a", labels=[1, 2]), "one for each"),
        (lambda: PatchIndex.build(np.eye(3), tmp_path / "a", recall=2), "recall cannot be 2"),
        (lambda: PatchIndex.build(np.eye(3), tmp_path / "b").search_per_class(np.eye(3)), "with labels"),
    ]:
        with pytest.raises(InputError, match=words):
            call()
    assert not (tmp_path / "a").exists()
    with pytest.raises(StoreError, match="overwrite"):
        PatchIndex.build(2 * np.eye(3), tmp_path / "b")


@pytest.mark.parametrize(
    "make",
    [
        lambda rng: 1_700_000_000 + rng.integers(0, 500, (2000, 3)),
        lambda rng: np.c_[1_700_000_000 + rng.permutation(2000), rng.integers(0, 2, 2000)],
        lambda rng: 1e-25 * rng.standard_normal((2000, 5)).astype(np.float32),
        lambda rng: 1e-100 * (1e6 + rng.standard_normal((2000, 5))),
    ],
)
def test_rows_of_any_size_find_themselves_and_their_true_neighbours(make, tmp_path):
    vectors = np.unique(make(np.random.default_rng(0)), axis=0)
    distances, ids = PatchIndex.build(vectors, tmp_path / "i", index="exact").search(vectors, 2)
    truth = np.sort(np.square(vectors[:200, None].astype(float) - vectors).sum(axis=2), axis=1)[:, :2]
    assert np.array_equal(ids[:, 0], np.arange(len(vectors)))
    np.testing.assert_allclose(distances[:200], truth, rtol=1e-4)


def test_rows_that_floats_cannot_tell_apart_are_refused(tmp_path):
    rng = np.random.default_rng(0)
    vectors = rng.integers(0, 100, (2000, 3)) + 1_700_000_000 * rng.integers(0, 2, (2000, 1))
    with pytest.raises(InputError, match="less than 32-bit floats can tell"):
        PatchIndex.build(vectors, tmp_path / "i")


def test_a_dask_array_whose_files_changed_is_not_taken_for_the_old_one(tmp_path):
    stored = zarr.create_array(tmp_path / "rows", data=np.eye(4))
    PatchIndex.build(dask.array.from_zarr(stored), tmp_path / "i")
    stored[:] = np.eye(4)[::-1]
    with pytest.raises(StoreError, match="other inputs"):
        PatchIndex.build(dask.array.from_zarr(stored), tmp_path / "i")


@pytest.mark.parametrize("lazy", [False, True])
def test_rows_sorted_by_clear_clusters_are_searched_in_their_cluster(lazy, tmp_path):
    rng = np.random.default_rng(0)
    centres = rng.standard_normal((100, 300))
    vectors, queries = (centres.repeat(n, axis=0) + rng.normal(0, 0.5, (100 * n, 300)) for n in (150, 5))
    index = PatchIndex.build(
        dask.array.from_array(vectors, 4000) if lazy else vectors, tmp_path / "index.zarr", shard_size=10_000
    )
    truth = np.sort(cdist(queries, vectors, "sqeuclidean"), axis=1)
    assert index.info()["probes"] < 3
    for k in (1, 100, 200, 300):  # The last two reach beyond a query's cluster.
        assert np.mean(index.search(queries, k)[0] <= truth[:, [k - 1]] * (1 + 1e-5)) >= 0.95


def test_patches_and_unrelated_rows_without_groups_are_still_tried_apart_from_their_run():
    for vectors in (photo_patches(6400, 0), np.random.default_rng(0).random((6400, 300))):
        assert np.array_equal(Rows.of(vectors, None, None, None).tags[:, GROUP], np.arange(6400) // 100)
