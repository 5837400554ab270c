import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dpatch.kernels.blocks import GROUP, ID, LABEL, Linear, numbered, pack, unpack
from dpatch.kernels.byte_scan import byte_scan
from dpatch.kernels.centres import nearest
from dpatch.kernels.choose import choose
from dpatch.kernels.codes import Codes
from dpatch.kernels.scan import scan
from dpatch.kernels.scores import Probes, Queries
from dpatch.kernels.shortlist import Neighbours
from tests.oracles import squared_distances, with_tangents

quick = settings(max_examples=40, deadline=None, derandomize=True, database=None)


def in_bytes(cells, *arguments, **options):
    return byte_scan(Codes.of(cells), *arguments, **options)


either = pytest.mark.parametrize("how", [scan, in_bytes])


def search(vectors, queries, k, tags=None, skip=None, how=scan, **options):
    cells = pack(vectors, tags)
    return Neighbours.of(how(cells, Queries.of(queries, skip), k, **options), cells.tags)


@either
@quick
@given(
    st.integers(1, 1200),
    st.integers(1, 20),
    st.integers(1, 70),
    st.integers(1, 9) | st.integers(30, 1300),
    st.integers(0, 99),
)
def test_equals_a_stable_sort_for_any_shape(how, count, asked, dimensions, k, seed):
    # Small whole numbers make every distance exact, and many of them equal.
    rng = np.random.default_rng(seed)
    vectors, queries = rng.integers(-2, 3, (count, dimensions)), rng.integers(-2, 3, (asked, dimensions))
    truth, found = squared_distances(queries, vectors), search(vectors, queries, k, how=how)
    order = np.argsort(truth, axis=1, kind="stable")[:, :k]
    assert np.array_equal(found.ids[:, :count], order)
    assert np.array_equal(found.distances[:, :count], np.take_along_axis(truth, order, axis=1))
    assert (found.ids[:, count:] == -1).all() and np.isinf(found.distances[:, count:]).all()


@either
@pytest.mark.parametrize("k", [32, 200])
def test_many_neighbours_that_tie_go_by_id_and_skip_a_group(how, k):
    rng = np.random.default_rng(k)
    vectors, queries, tags = rng.integers(2, size=(3000, 6)), rng.integers(2, size=(9, 6)), numbered(3000)
    tags[:, ID], tags[:, GROUP] = rng.permutation(3000), np.arange(3000) % 9
    truth = np.where(tags[:, GROUP] == np.arange(9)[:, None], np.inf, squared_distances(queries, vectors))
    expected = np.argsort(truth[:, np.argsort(tags[:, ID])], axis=1, kind="stable")[:, :k]
    assert np.array_equal(search(vectors, queries, k, tags, np.arange(9), how).ids, expected)


@pytest.mark.parametrize("scale", [1e-8, 1, 1e6])
def test_tells_close_vectors_apart_far_from_the_origin(scale):
    rng = np.random.default_rng(0)
    vectors = ((1000 + rng.standard_normal((500, 12)) / 10) * scale).astype(np.float32)
    numbers, distances = nearest(vectors[:50] + np.float32(0.01 * scale), vectors)
    truth = squared_distances(vectors[:50] + np.float32(0.01 * scale), vectors)
    assert np.array_equal(numbers, truth.argmin(axis=1))
    np.testing.assert_allclose(distances, truth.min(axis=1), rtol=1e-5)


@quick
@given(st.integers(1, 8), st.integers(9, 40), st.integers(0, 99))
def test_tangent_distance_is_the_least_over_the_span(tangents, dimensions, seed):
    rng = np.random.default_rng(seed)
    vectors = rng.standard_normal((700, dimensions)).astype(np.float32)
    queries = with_tangents(rng.standard_normal((11, dimensions)), tangents, rng)
    queries[::3, -1] = 0
    truth = np.sort(squared_distances(queries, vectors), axis=1)[:, :3]
    np.testing.assert_allclose(search(vectors, queries, 3).distances, truth, rtol=1e-4, atol=2e-5)


@either
@quick
@given(st.sampled_from([1, 2, 5, 12, 90, 400]), st.integers(1, 12), st.booleans(), st.integers(0, 99))
def test_per_class_lists_the_nearest_classes(how, classes, k, by_label, seed):
    rng = np.random.default_rng(seed)
    vectors, queries, tags = rng.integers(-9, 9, (600, 5)), rng.integers(-9, 9, (15, 5)), numbered(600)
    labels = rng.permutation(600) % classes
    tags[:, LABEL] = labels = np.sort(labels) if by_label else labels
    found = search(vectors, queries, k, tags, how=how, per_class=True)
    for ids, truth in zip(found.ids, squared_distances(queries, vectors), strict=True):
        order = np.argsort(truth, kind="stable")
        firsts = order[np.sort(np.unique(labels[order], return_index=True)[1])]
        assert ids[:classes].tolist() == firsts[:k].tolist()


@either
def test_a_query_never_matches_the_group_that_it_skips(how):
    vectors, tags = np.random.default_rng(0).standard_normal((300, 7)).astype(np.float32), numbered(300)
    tags[:, GROUP] = np.arange(300) // 10
    truth = squared_distances(vectors, vectors)
    truth[tags[:, GROUP, None] == tags[:, GROUP]] = np.inf
    assert np.array_equal(
        search(vectors, vectors, 1, tags, tags[:, GROUP], how).ids[:, 0], truth.argmin(axis=1)
    )


@either
def test_only_probed_cells_are_searched(how):
    rng = np.random.default_rng(0)
    vectors, queries, sizes = (
        rng.integers(-9, 9, (200, 4)),
        rng.integers(-9, 9, (30, 4)),
        np.array([3, 90, 17, 90]),
    )
    cells, probed = pack(vectors, sizes=sizes), np.array([rng.permutation(4)[:2] for _ in queries])
    found = Neighbours.of(
        how(cells, Queries.of(queries), 1, Probes.of(np.full(30, 2), probed.ravel())), cells.tags
    )
    inside = (np.repeat(np.arange(4), sizes) == probed[:, :, None]).any(axis=1)
    assert np.array_equal(
        found.ids[:, 0], np.where(inside, squared_distances(queries, vectors), np.inf).argmin(axis=1)
    )


@pytest.mark.parametrize("per_class", [False, True])
def test_merging_parts_equals_searching_the_whole(per_class):
    rng = np.random.default_rng(1)
    vectors, queries, tags = rng.integers(-3, 3, (400, 4)), rng.integers(-3, 3, (25, 4)), numbered(400)
    tags[:, LABEL] = rng.integers(7, size=400)
    merged = Neighbours.empty(25, 5)
    for part in np.split(rng.permutation(400), [2, 150]):
        merged.merge(
            np.arange(25), search(vectors[part], queries, 5, tags[part], per_class=per_class), per_class
        )
    for ours, whole in zip(merged, search(vectors, queries, 5, tags, per_class=per_class), strict=True):
        assert np.array_equal(ours, whole)


def test_choose_keeps_the_nearest_centres_that_the_effort_pays_for():
    rng = np.random.default_rng(0)
    centres, queries = rng.standard_normal((300, 10)), rng.standard_normal((50, 10))
    kept = choose(pack(centres), Queries.of(queries), Probes.of(np.ones(50), np.zeros(50)), 8.0)
    for own, truth in zip(
        np.split(kept.cells, kept.offsets[1:-1]), squared_distances(queries, centres), strict=True
    ):
        order = np.argsort(truth)
        prices = np.arange(1, 301) * (truth[order] / truth.min() - 0.9)
        assert own[0] == order[0] and set(own) == set(order[: len(own)])
        # The search for the limit is a few percent coarse, so it may stop short of a close pair.
        assert prices[len(own) - 1] <= 8.001 and prices[len(own) + 2] > 8 / 1.04


def test_a_linear_map_rounds_a_row_the_same_in_any_batch():
    rng = np.random.default_rng(0)
    matrix, bias, rows = rng.standard_normal((33, 21)), rng.standard_normal(21), rng.standard_normal((29, 33))
    linear = Linear(matrix, bias)
    np.testing.assert_allclose(linear(rows), rows @ matrix + bias, atol=1e-4)
    assert np.array_equal(linear(rows), np.concatenate([linear(row[None]) for row in rows]))


def test_unpack_undoes_pack():
    vectors = np.random.default_rng(0).standard_normal((40, 3)).astype(np.float32)
    cells = pack(vectors, sizes=np.array([17, 23]))
    assert np.array_equal(unpack(cells.blocks)[cells.tags[:, 0] >= 0], vectors)
