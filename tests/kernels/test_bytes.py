import numpy as np
import pytest

from dpatch.kernels.blocks import ID, numbered, pack
from dpatch.kernels.byte_scan import byte_scan
from dpatch.kernels.centres import Centres
from dpatch.kernels.codes import Codes
from dpatch.kernels.scan import scan
from dpatch.kernels.scores import Probes, Queries
from tests.oracles import photo_patches, recall, squared_distances, with_tangents


def extreme(kind, count, dimensions, rng):
    """Vectors that take the bytes' sums, or their rounding, as far as they go."""
    signs = rng.choice([-1, 1], (count, 1))
    jitter = 1 + rng.random((count, 1)) / 50
    if kind == "one pair":
        return signs * jitter * (np.arange(dimensions) < 2)
    if kind == "one sum":
        return signs * jitter * (np.arange(dimensions) % 4 < 2)
    if kind == "one strand":
        return signs * jitter * (np.arange(dimensions) % 16 < 2)
    if kind == "one direction":
        return signs * rng.random((count, 1)) * np.ones(dimensions)
    if kind == "an outlier":
        return rng.standard_normal((count, dimensions)) * np.where(np.arange(count) % 97, 1, 1e4)[:, None]
    return np.ones((count, dimensions))


@pytest.mark.parametrize(
    "kind", ["one pair", "one sum", "one strand", "one direction", "an outlier", "all equal"]
)
@pytest.mark.parametrize(
    ("dimensions", "scale"), [(3, 1), (42, 1e-12), (42, 1e7), (256, 1), (65, 1), (2048, 1)]
)
def test_the_worst_vectors_for_bytes_are_still_found(kind, dimensions, scale):
    rng = np.random.default_rng(0)
    vectors, queries = ((scale * extreme(kind, n, dimensions, rng)).astype(np.float32) for n in (600, 40))
    found = byte_scan(Codes.of(pack(vectors)), Queries.of(queries), 3)
    truth = np.sort(squared_distances(queries, vectors), axis=1)[:, :3]
    np.testing.assert_allclose(found.distances, truth, rtol=1e-5, atol=1e-37)


def test_a_hidden_vector_is_never_found_and_a_hidden_cell_is_harmless():
    vectors, tags = photo_patches(700, 0), numbered(700)
    tags[:600, ID] = -1
    found = byte_scan(Codes.of(pack(vectors, tags)), Queries.of(vectors[:30]), 1)
    assert np.array_equal(
        found.slots[:, 0], 600 + squared_distances(vectors[:30], vectors[600:]).argmin(axis=1)
    )


@pytest.mark.parametrize("k", [1, 10, 100])
def test_allowing_for_likely_rounding_loses_next_to_nothing_and_is_the_same_in_any_batch(k):
    cells, queries = pack(photo_patches(5000, 0)), Queries.of(photo_patches(3000, 1))
    codes = Codes.of(cells)
    found = byte_scan(codes, queries, k, worst_rounding=False)
    assert recall(found.distances, scan(cells, queries, k).distances) > 0.998
    parts = [
        byte_scan(codes, queries.take(slice(a, a + 7)), k, worst_rounding=False).slots
        for a in range(0, 3000, 7)
    ]
    assert np.array_equal(np.concatenate(parts), found.slots)


@pytest.mark.parametrize("worst", [True, False], ids=["worst", "likely"])
@pytest.mark.parametrize("k", [1, 10, 37])
@pytest.mark.parametrize("alike", [1, 12], ids=["photos", "dimensions that round alike"])
def test_bounds_and_the_order_of_cells_change_no_hit_within_them(alike, k, worst):
    rng = np.random.default_rng(k)
    vectors, queries = (photo_patches(n, n)[:, : 36 // alike].repeat(alike, axis=1) for n in (3000, 1500))
    codes, queries = Codes.of(pack(vectors, sizes=np.full(10, 300))), Queries.of(queries)
    whole = byte_scan(codes, queries, k, worst_rounding=worst)
    places = rng.integers(k, size=1500)
    probes = Probes.of(np.full(1500, 10), rng.permuted(np.tile(np.arange(10), (1500, 1)), axis=1).ravel())
    for bounds in (None, whole.distances[np.arange(1500), places]):
        found = byte_scan(codes, queries, k, probes, worst_rounding=worst, bounds=bounds)
        within = np.arange(k) <= places[:, None] + k * (bounds is None)
        assert np.array_equal(found.slots[within], whole.slots[within])


@pytest.mark.parametrize("tangents", [1, 7])
@pytest.mark.parametrize("k", [3, 60])
def test_bytes_with_tangents_lose_next_to_nothing(k, tangents):
    vectors = photo_patches(5000, 0)
    rows = with_tangents(photo_patches(1000, 1), tangents, np.random.default_rng(0))
    found = byte_scan(Codes.of(pack(vectors)), Queries.of(rows), k, worst_rounding=False)
    assert recall(found.distances, scan(pack(vectors), Queries.of(rows), k).distances) > 0.995
    gaps = vectors[found.slots] - rows[:, :1]
    along = np.einsum("qkd,qtd->qkt", gaps, rows[:, 1:])
    np.testing.assert_allclose(found.distances, (gaps**2).sum(axis=2) - (along**2).sum(axis=2), atol=1e-5)


def test_a_vector_finds_itself_among_close_rivals_in_finer_cells():
    rng = np.random.default_rng(0)
    wide = rng.standard_normal((64, 40)).astype(np.float32)
    rivals = (wide[:, None] + rng.standard_normal((64, 2, 40)) / 1000).reshape(-1, 40)
    cells = pack(np.concatenate([rivals, wide]), sizes=np.array([2] * 64 + [64]))
    assert not byte_scan(Codes.of(cells), Queries.of(wide), 1, worst_rounding=False).distances.any()


@pytest.mark.parametrize("shape", [(2, 3, 8), (2, 1, 2050)])
def test_tangents_under_the_worst_rounding_and_too_many_dimensions_are_refused(shape):
    with pytest.raises(ValueError, match="shape"):
        byte_scan(Codes.of(pack(np.ones((5, shape[2])))), Queries.of(np.ones(shape)), 1)


@pytest.mark.parametrize("data", ["photos", "ties", "copies", "far out", "long"])
def test_hubs_give_the_nearest_centre_and_the_first_of_equals(data):
    rng = np.random.default_rng(0)
    centres, vectors = {
        "photos": lambda: (photo_patches(1500, 0), photo_patches(4500, 1)),
        "ties": lambda: rng.integers(-2, 3, (2, 1100, 5)),
        "copies": lambda: (np.tile(np.eye(2), (500, 1)), rng.standard_normal((50, 2)).astype(np.float32)),
        "far out": lambda: 10_000 + rng.integers(-9, 9, (2, 1100, 6)),
        "long": lambda: rng.integers(-2, 3, (2, 450, 300)),
    }[data]()
    numbers, distances = Centres(centres).nearest(vectors)
    truth = squared_distances(vectors, centres)
    # Grey levels make ties that only rounding breaks, so the first of equals is the first within rounding.
    equals = truth <= truth.min(axis=1, keepdims=True) * (1 + 1e-6)
    assert equals[np.arange(len(truth)), numbers].all()
    assert data == "photos" or np.array_equal(numbers, equals.argmax(axis=1))
    np.testing.assert_allclose(distances, truth.min(axis=1), rtol=1e-5)
