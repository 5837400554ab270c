import numpy as np
import pytest
from scipy import special, stats

from dpatch.features.encoder import Encoder
from dpatch.features.fisher import KNEE, REACH, VARIANCE_FLOOR, FisherCoder, Mixture
from dpatch.features.patches import CONTRAST_FLOOR, appearances
from dpatch.features.planes import VIEWS, planes_of, turned
from dpatch.features.points import find_points
from dpatch.features.projection import Projection
from dpatch.settings import Settings


def drawn(seed, scales):
    rng = np.random.default_rng(seed)
    clusters, size = rng.integers(1, 12), rng.integers(1, 9)
    spreads = rng.uniform(0.3, 2, (clusters, size))
    mixture = Mixture(rng.dirichlet(np.full(clusters, 3)), rng.standard_normal((clusters, size)), spreads)
    return mixture, rng.standard_normal((300, size)).astype(np.float32), rng.integers(0, scales, 300)


def naive_posteriors(mixture, vectors):
    logs = stats.norm.logpdf(vectors[:, None], mixture.means, mixture.variances**0.5).sum(axis=2)
    logs += np.log(mixture.priors)
    return special.softmax(np.where(logs < logs.max(axis=1, keepdims=True) - REACH, -np.inf, logs), axis=1)


@pytest.mark.parametrize("scales", [1, 2, 4])
@pytest.mark.parametrize("seed", range(6))
def test_a_fisher_vector_follows_its_formula(seed, scales):
    mixture, vectors, scale = drawn(seed, scales)
    q, z = (
        naive_posteriors(mixture, vectors)[..., None],
        (vectors[:, None] - mixture.means) / mixture.variances**0.5,
    )
    terms = np.concatenate([q * z, q * (z**2 - 1) / 2**0.5, q - mixture.priors[:, None]], axis=2)
    blocks, weights = [terms[scale == one].mean(axis=0) for one in range(scales)], [1] * scales
    if scales >= 3:
        blocks, weights = np.array([*blocks, np.mean(blocks, axis=0)]), [*weights, scales]
    roots = blocks / (np.square(blocks) + KNEE**2 * np.square(blocks).mean(axis=2, keepdims=True)) ** 0.25
    expected = (
        roots / np.linalg.norm(roots, axis=2, keepdims=True) * np.sqrt(weights)[:, None, None]
    ).ravel()
    found = FisherCoder(mixture, scales).vector(vectors, scale)
    np.testing.assert_allclose(found, expected / np.linalg.norm(expected), atol=2e-4)


@pytest.mark.parametrize("scales", [1, 3])
@pytest.mark.parametrize("seed", range(6))
def test_the_patches_shares_add_up_to_the_score(seed, scales):
    mixture, vectors, scale = drawn(seed, scales)
    coder, rng = FisherCoder(mixture._replace(means=mixture.means / 4), scales), np.random.default_rng(0)
    vector = coder.vector(vectors, scale)
    weights, usual = rng.standard_normal((len(vector), 3)), rng.standard_normal(len(vector)) / 9
    np.testing.assert_allclose(
        coder.shares(vectors, scale, weights, usual).sum(axis=0), (vector - usual) @ weights, atol=1e-4
    )


@pytest.mark.parametrize("seed", range(4))
def test_a_step_of_em_gives_the_weighted_moments(seed):
    mixture, vectors, _ = drawn(seed, 1)
    q, found = (
        naive_posteriors(mixture, vectors),
        Mixture.of(FisherCoder(mixture).sums(vectors, np.zeros(300))[0]),
    )
    for cluster in np.flatnonzero(q.sum(axis=0) > 5):
        mean = np.average(vectors, 0, q[:, cluster])
        variance = np.average((vectors - mean) ** 2, 0, q[:, cluster]) + VARIANCE_FLOOR * vectors.var(axis=0)
        np.testing.assert_allclose(
            [found.means[cluster], found.variances[cluster]], [mean, variance], atol=2e-3
        )
    np.testing.assert_allclose(found.priors, q.mean(axis=0), atol=1e-4)


def test_blank_patches_and_a_missing_scale_give_finite_values():
    blank, first = np.zeros((50, 3), np.float32), np.zeros(50)
    mixture = Mixture.of(FisherCoder(Mixture.around(blank[:4])).sums(blank, first)[0])
    assert all(np.isfinite(FisherCoder(mixture, 3).vector(blank + shift, first)).all() for shift in (0, 9))


@pytest.mark.parametrize("colour", [False, True])
def test_appearance_is_brightness_colour_and_log_variance(colour):
    settings = Settings(
        appearance=True, colour=colour, patch_size=4, scales=(4, 7), points=("tapered",), stride=3
    )
    planes = planes_of(np.random.default_rng(0).random((15, 21, 3), np.float32), settings)
    points = np.random.default_rng(0).permutation(find_points(planes, settings))
    for (scale, y, x), found in zip(points, appearances(planes, points, settings), strict=True):
        patch = planes[scale].colours[y : y + 4, x : x + 4]
        hues = patch.mean(axis=(0, 1)) @ [[1, 0.5], [-1, 0.5], [0, -1]] if colour else ()
        np.testing.assert_allclose(
            found, [patch.mean(), *hues, np.log(patch.mean(axis=2).var() + CONTRAST_FLOOR)], atol=2e-3
        )


@pytest.mark.parametrize("views", ["mirror", "turn", "rotate"])
def test_a_view_has_the_vectors_of_the_turned_image(views):
    rng, recipe = (
        np.random.default_rng(0),
        {"patch_size": 5, "points": ("dense",), "colour": True, "dimensions": 6, "position": 1},
    )
    projection, image = (
        Projection(rng.random(75), rng.standard_normal((75, 6)), np.ones(2)),
        rng.random((9, 12, 3), np.float32),
    )

    def vectors(image, **more):
        settings = Settings(**recipe, **more)
        planes = planes_of(image, settings)
        return Encoder(projection, settings).queries(planes, find_points(planes, settings))[:, 0]

    for copy, view in zip(
        VIEWS[views], np.split(vectors(image, views=views), len(VIEWS[views])), strict=True
    ):
        expected = vectors(turned(image, copy))
        np.testing.assert_allclose(view[view[:, 0].argsort()], expected[expected[:, 0].argsort()], atol=1e-4)
