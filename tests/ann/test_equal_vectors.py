"""Equal vectors are stored once, are all found, and flatter no recall."""

import numpy as np
import pytest

from dpatch import PatchClassifier, PatchIndex
from dpatch.ann.index import Index, Request
from dpatch.cells.copies import first_equal
from dpatch.kernels.scores import Queries
from dpatch.store.files import Store
from tests.oracles import recall, squared_distances
from tests.support import VOTING


def draw(count, seed):
    rng = np.random.default_rng(seed)
    mixing = np.random.default_rng(0).normal(size=(8, 40))
    return (rng.normal(size=(count, 8)) @ mixing + 0.1 * rng.normal(size=(count, 40))).astype(np.float32)


def test_the_first_equal_row_is_that_of_a_naive_search():
    rng = np.random.default_rng(0)
    vectors, labels = rng.choice([0.0, -0.0, 1.0, -1.0], (3000, 5)), rng.integers(0, 2, 3000)
    same = (vectors[:, None] == vectors).all(axis=2) & (labels[:, None] == labels)
    assert np.array_equal(first_equal(vectors, labels), same.argmax(axis=1))


@pytest.mark.parametrize("seed", range(6))
def test_every_search_gives_what_comparing_all_rows_gives(seed, tmp_path):
    rng = np.random.default_rng(seed)
    vectors, queries = (rng.integers(0, 4, (count, 3)).astype(np.float32) for count in (600, 50))
    labels, groups, ids = rng.integers(0, 3, 600), rng.permutation(600) % 40, np.arange(600)
    built = PatchIndex.build(
        vectors, tmp_path / "i", labels, groups, index="exact", shard_size=64 * (1 + 3 * seed)
    )
    truth = squared_distances(queries, vectors).round()
    for k in (1, 7, 600):
        assert np.array_equal(built.search(queries, k)[1], np.argsort(truth, axis=1, kind="stable")[:, :k])
    by_class = [ids[labels == label][truth[:, labels == label].argmin(axis=1)] for label in range(3)]
    assert np.array_equal(built.search_per_class(queries)[1], np.transpose(by_class))

    removed, skip = rng.permutation(40)[:30], rng.integers(0, 40, 50)
    truth[np.isin(groups, removed) | (groups == skip[:, None])] = np.inf
    found = Index(Store.at(tmp_path / "i"), built._stored.manifest.tiers, removed).search(
        Queries.of(queries, skip), Request(9)
    )
    assert np.array_equal(found.distances, np.sort(truth, axis=1)[:, :9])
    assert np.array_equal(found.distances, np.take_along_axis(truth, found.ids, axis=1))


def with_equal_rows(share):
    vectors = draw(40_000, 1)
    vectors[np.random.default_rng(2).random(40_000) < share] = 0
    return vectors, None


def twice(noise=0.0, shuffled=False, labelled=False):
    vectors = np.r_[draw(20_000, 1), draw(20_000, 1) + noise * draw(20_000, 2)]
    order = np.random.default_rng(0).permutation(40_000) if shuffled else np.arange(40_000)
    return vectors[order], np.arange(40_000) // 20_000 if labelled else None


CASES = {
    "distinct": lambda: with_equal_rows(0),
    "half equal": lambda: with_equal_rows(0.5),
    "nine tenths equal": lambda: with_equal_rows(0.9),
    "twice": twice,
    "twice, shuffled": lambda: twice(shuffled=True),
    "twice, under two labels": lambda: twice(labelled=True),
    "twice, nearly": lambda: twice(noise=0.01),
}


@pytest.mark.parametrize("case", CASES)
def test_the_recall_holds_for_new_queries(case, tmp_path):
    (vectors, labels), queries = CASES[case](), draw(1500, 3)
    index = PatchIndex.build(vectors, tmp_path / "i", labels, np.arange(40_000) // 100, shard_size=12_000)
    truth = squared_distances(queries, np.unique(vectors, axis=0)).min(axis=1, keepdims=True)
    assert index.info()["index"] == "scan" and len(index) == 40_000
    assert recall(index.search(queries)[0], truth) >= 0.94
    stored = sum(shard.count for shard in index._stored.manifest.tiers[0].shards)
    assert stored == len(np.unique(np.c_[vectors, np.zeros(40_000) if labels is None else labels], axis=0))
    equal = np.flatnonzero((vectors == vectors[-1]).all(axis=1))
    assert np.array_equal(index.search(vectors[-1:], len(equal))[1][0], equal)


def test_a_patch_that_images_share_outlasts_the_first_of_them(digits):
    images, labels = np.r_[digits.train[:40], digits.train[:40]], np.tile(digits.train_labels[:40], 2)
    model = PatchClassifier(**VOTING, kernel_width=0.5, index="exact").fit(images, labels)
    before = model.predict_proba(digits.test)
    model.remove([f"image {row}" for row in range(40)])
    assert np.array_equal(model.predict_proba(digits.test), before)
    assert all(int(one.match.path.split()[1]) >= 40 for one in model.explain(digits.test[0]).witnesses)
