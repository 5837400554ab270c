import numpy as np
import pytest
from sklearn.cluster import KMeans

from dpatch.clustering import lbg
from tests.oracles import photo_patches, squared_distances


def centres_of(vectors, size):
    return lbg.cluster(vectors, lbg.schedule(size), np.random.default_rng(0)).centres


def test_statistics_are_sums_over_members_and_add_up():
    rng = np.random.default_rng(0)
    vectors, (centres, axes) = rng.standard_normal((200, 5)), rng.standard_normal((2, 4, 5))
    codebook, members = lbg.Codebook(centres, axes), squared_distances(vectors, centres).argmin(axis=1)
    sums = lbg.statistics(vectors[:70], codebook) + lbg.statistics(vectors[70:], codebook)
    for c in range(4):
        offsets = vectors[members == c] - centres[c]
        naive = len(offsets), offsets.sum(axis=0), (offsets**2).sum(), (offsets @ axes[c]) @ offsets
        for ours, expected in zip(sums, naive, strict=True):
            np.testing.assert_allclose(ours[c], expected, atol=1e-3)


def test_splits_data_whose_mean_is_zero_along_its_spread():
    rng = np.random.default_rng(0)
    vectors = np.repeat([[5.0, -5, 0], [-5, 5, 0]], 200, axis=0) + rng.standard_normal((400, 3)) / 10
    centres = centres_of(vectors - vectors.mean(axis=0), 2)
    np.testing.assert_allclose(centres[np.argsort(centres[:, 0])], [[-5, 5, 0], [5, -5, 0]], atol=0.05)


@pytest.mark.parametrize("size", [1, 3, 37, 100])
def test_reaches_any_size_with_the_distortion_of_k_means(size):
    vectors = photo_patches(8000, 0)
    distances = squared_distances(centres_of(vectors, size), vectors)
    assert len(np.unique(distances.argmin(axis=0))) == size
    assert distances.min(axis=0).sum() <= 1.06 * KMeans(size, random_state=0).fit(vectors).inertia_


def test_an_empty_cluster_is_refilled_from_the_one_with_most_distortion():
    vectors = np.array([[0.0], [0.1], [10], [20]])
    codebook = lbg.Codebook(np.array([[0.0], [15], [999]]), np.ones((3, 1)))
    moved = lbg.advance(codebook, lbg.statistics(vectors, codebook), 3, np.random.default_rng(0))
    np.testing.assert_allclose(np.sort(moved.centres[:, 0]), [0.05, 11, 19], atol=0.1)


def test_fewer_distinct_vectors_than_clusters_still_gives_finite_centres():
    vectors = np.repeat(np.eye(3), 20, axis=0)
    centres = centres_of(vectors, 16)
    assert centres.shape == (16, 3) and squared_distances(vectors, centres).min(axis=1).max() < 1e-9


def test_among_many_centres_nearly_every_vector_still_finds_its_nearest():
    vectors, centres = photo_patches(3000, 0), photo_patches(1500, 1)
    sums = lbg.statistics(vectors, lbg.Codebook(centres, np.ones_like(centres)))
    assert sums.counts.sum() == 3000
    assert 1 <= (sums.distortions.sum() + 1e-3) / squared_distances(vectors, centres).min(axis=1).sum() < 1.02
