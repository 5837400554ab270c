"""Metrics, ids, changes and filters of `PatchIndex`, against brute force."""

import copy
import shutil
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

from dpatch import InputError, PatchIndex
from dpatch.errors import ClusterError
from dpatch.runtime.clusters import local_cluster
from dpatch.verbs import vectors as changing
from tests.clusters import leftovers, ok
from tests.oracles import photo_patches

COUNT, ROUTED = 20_000, {"index": "scan", "shard_size": 4000}
IDS = np.random.default_rng(0).permutation(10 * COUNT)[:COUNT] + 2**40


@pytest.fixture(scope="module")
def data():
    vectors = photo_patches(COUNT, 0)
    vectors[:300] = vectors[np.arange(300) % 3]
    return vectors, photo_patches(600, 1)


def truth(metric, queries, vectors):
    queries, vectors = queries.astype(float), vectors.astype(float)
    products, (ours, theirs) = (
        queries @ vectors.T,
        (np.linalg.norm(one, axis=1) for one in (queries, vectors)),
    )
    if metric == "euclidean":
        return ours[:, None] ** 2 - 2 * products + theirs**2
    return -products if metric == "dot" else 1 - products / ours[:, None] / theirs


def check(index, queries, distances, ids=IDS, k=10, **filters):
    """`distances` are inf for the rows that must not be found."""
    found, named = index.search(queries, k, **filters)
    order = np.argsort(ids)
    own = np.take_along_axis(distances, order[np.searchsorted(ids[order], named)], axis=1)
    np.testing.assert_allclose(found, own, rtol=1e-3, atol=1e-4 * np.abs(own).max())
    assert np.mean(own <= np.sort(distances, axis=1)[:, k - 1 : k] + 1e-6) >= 0.93


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "dot"])
def test_the_recall_holds_through_a_life_of_changes(metric, data, tmp_path):
    (vectors, queries), path = data, tmp_path / "index"
    distances = truth(metric, queries, vectors)
    early = np.linalg.norm(vectors, axis=1) < np.quantile(np.linalg.norm(vectors, axis=1), 0.7)
    index = PatchIndex.build(vectors[early], path, metric=metric, ids=IDS[early], **ROUTED)
    check(index, queries, np.where(early, distances, np.inf))
    before = copy.copy(index)
    check(index.add(vectors[~early], ids=IDS[~early]), queries, distances)
    assert len(index.add(vectors[~early], ids=IDS[~early])) == COUNT
    check(before, queries, np.where(early, distances, np.inf))
    going = np.random.default_rng(1).random(COUNT) < 0.6
    distances[:, going] = np.inf
    check(index.remove(IDS[going]), queries, distances)
    check(changed := PatchIndex.open(path).compact(), queries, distances, k=1)
    assert len(index) == len(changed) == COUNT - going.sum() and changed.info()["metric"] == metric
    assert changed.info()["tiers"] == 1 and leftovers(path) == [] and "is whole" in ok("verify", path)
    again = np.flatnonzero(going)[-1:]
    assert len(changed.add(vectors[again], ids=IDS[again])) == COUNT - going.sum() + 1


def test_removed_rows_are_gone_at_once_and_numbers_are_not_reused(data, tmp_path):
    vectors, queries = data
    index, distances = (
        PatchIndex.build(vectors, tmp_path / "index", **ROUTED),
        truth("euclidean", queries, vectors),
    )
    going = np.flatnonzero(np.arange(COUNT) % 5 != 3)
    distances[:, going] = np.inf
    check(index.remove(going), queries, distances, np.arange(COUNT))
    assert index.search(vectors[:1], 2)[1].tolist() == [[3, 18]]
    assert index.compact().add(queries[:1]).search(queries[:1])[1] == COUNT
    with pytest.raises(InputError, match="holds no id 0"):
        index.remove([0, 3])


@pytest.mark.parametrize("share", [0.01, 0.5])
@pytest.mark.parametrize("together", [False, True], ids=["scattered", "in a corner"])
def test_the_recall_holds_among_some_labels(share, together, data, tmp_path):
    vectors, queries = data
    places = vectors[:, 0] if together else np.random.default_rng(0).random(COUNT)
    rare = places >= np.quantile(places, 1 - share)
    index = PatchIndex.build(
        vectors, tmp_path / "index", np.where(rare, "tumour", "other"), ids=IDS, **ROUTED
    )
    check(index, queries, np.where(rare, truth("euclidean", queries, vectors), np.inf), labels=["tumour"])
    assert (index.search(queries[:2], 3, labels=[])[1] == -1).all()


@pytest.mark.parametrize(
    "groups", [np.arange(COUNT) // 50, np.minimum(np.arange(COUNT) % 100, 1)], ids=["small", "99%"]
)
def test_a_query_stays_away_from_its_group(groups, data, tmp_path):
    vectors, names, rows = data[0], np.char.add("patient ", groups.astype(str)), np.arange(0, COUNT, 37)
    index = PatchIndex.build(vectors, tmp_path / "index", groups=names, ids=IDS, **ROUTED)
    distances = np.where(groups[rows, None] == groups, np.inf, truth("euclidean", vectors[rows], vectors))
    check(index, vectors[rows], distances, exclude_groups=names[rows])
    assert index.search(vectors[-1:], exclude_groups="a stranger")[1] == IDS[-1]


def test_new_labels_and_groups_join_the_old(tmp_path):
    index = PatchIndex.build([[0.0], [1.0]], tmp_path / "index", ["m", "z"], ["p", "q"])
    index.add([[2.0], [3.0]], labels=["a", "z"], groups=["q", "r"])
    assert index.classes.tolist() == ["a", "m", "z"] and index.search_per_class([[2.9]])[1].tolist() == [
        [2, 0, 3]
    ]
    assert index.search([[2.0]], 3, exclude_groups=["q"], labels=["z", "m"])[1].tolist() == [[3, 0, -1]]


@pytest.mark.parametrize("options", [{"index": "exact"}, ROUTED])
def test_very_many_neighbours_come_in_order(options, data, tmp_path):
    vectors, queries = data[0], data[1][:5]
    index = PatchIndex.build(vectors, tmp_path / "index", ids=IDS, **options)
    check(index, queries, truth("euclidean", queries, vectors), k=5000)
    distances, ids = index.search(vectors[:1], 500)
    assert ids[0, :100].tolist() == IDS[:300:3].tolist() and (np.diff(distances) >= 0).all()
    assert np.array_equal(distances[:, :101], index.search(vectors[:1], 101)[0])


def test_an_interrupted_change_leaves_the_index_and_resumes_on_a_cluster(data, tmp_path):
    (vectors, queries), paths = data, [tmp_path / "here", tmp_path / "there"]
    here, there = (PatchIndex.build(vectors[:9000], path, metric="cosine", **ROUTED) for path in paths)
    with mock.patch.object(changing, "_committed", side_effect=ClusterError), pytest.raises(ClusterError):
        there.add(vectors[9000:])
    assert len(PatchIndex.open(paths[1])) == 9000
    built = {path.name for path in paths[1].glob("shard.*")}
    with local_cluster(2):
        there.add(vectors[9000:])
        assert {path.name for path in paths[1].glob("shard.*")} == built
        found = there.remove(range(3000)).compact().search(queries, 5)
    assert np.array_equal(found, here.add(vectors[9000:]).remove(range(3000)).compact().search(queries, 5))


def test_an_index_of_format_1_can_be_changed(tmp_path):
    index = PatchIndex.open(
        shutil.copytree(Path(__file__).parent / "fixtures/format-1/index.zarr", tmp_path / "index")
    )
    count, new = len(index), np.full((1, index.info()["dimensions"]), 99.0)
    index.add(new, labels=index.classes[:1]).remove(7).compact()
    assert (
        sorted(index.search(new, count)[1][0]) == [*range(7), *range(8, count + 1)]
        and index.search(new)[1] == count
    )


def test_slips_are_named_and_change_nothing(tmp_path):
    ones = np.ones((2, 3))
    index = PatchIndex.build(np.eye(3), tmp_path / "index", metric="cosine", ids=[5, 6, 7])
    for slip, words in (
        (lambda: PatchIndex.build(ones, tmp_path / "a", metric="l1"), "one of euclidean, cosine, dot"),
        (lambda: PatchIndex.build(ones, tmp_path / "a", ids=["a", "b"]), "whole numbers"),
        (lambda: index.add(ones, ids=[1, 1]), "stands twice"),
        (lambda: index.add(ones, ids=[1, 5]), "holds the id 5"),
        (lambda: index.add(ones), "built with ids"),
        (lambda: index.add(ones, ids=[1, 2], labels=[0, 1]), "built without labels"),
        (lambda: index.add(ones[:, :2], ids=[1, 2]), "have 2 dimensions"),
        (lambda: index.add(0 * ones, ids=[1, 2]), "all zeros"),
        (lambda: index.remove([5, 6, 7]), "no vector would be left"),
        (lambda: index.search(ones, labels=["a"]), "no classes"),
        (lambda: index.search(ones, exclude_groups=[1, 2]), "no groups"),
    ):
        with pytest.raises(InputError, match=words):
            slip()
    assert len(PatchIndex.open(tmp_path / "index")) == 3 and leftovers(tmp_path / "index") == []
