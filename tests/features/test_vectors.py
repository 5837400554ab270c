import numpy as np
import pytest
from scipy import fft
from sklearn.decomposition import PCA

from dpatch.features.encoder import Encoder
from dpatch.features.histograms import SOFT_CUT, Quantiser
from dpatch.features.patches import cut_patches
from dpatch.features.planes import planes_of
from dpatch.features.points import find_points
from dpatch.features.projection import WHITENING_FLOOR, Moments, learn_projection
from dpatch.features.tangents import tangents_of
from dpatch.settings import TANGENTS, Settings
from tests.oracles import photo_patches, squared_distances


def test_merged_moments_give_the_batch_pca():
    patches = photo_patches(3000, 0)
    shards = [Moments.of(part) for part in np.split(patches, [0, 1, 700, 2000])]
    projection = learn_projection(sum(shards[1:], shards[0]), Settings(patch_size=6, dimensions=8))
    batch = PCA(8, svd_solver="full").fit(patches.astype(float))
    np.testing.assert_allclose(projection.mean, batch.mean_, atol=1e-6)
    np.testing.assert_allclose(np.abs(batch.components_ @ projection.matrix), np.eye(8), atol=2e-3)


def test_whitening_evens_out_the_variances():
    patches = photo_patches(3000, 0)
    plain, white = (
        learn_projection(Moments.of(patches), Settings(patch_size=6, dimensions=8, whiten=w))
        for w in (False, True)
    )
    variances = (patches @ plain.matrix).var(axis=0)
    expected = variances / (variances + WHITENING_FLOOR * variances.mean())
    np.testing.assert_allclose((patches @ white.matrix).var(axis=0), expected, rtol=1e-3)


def test_the_dct_keeps_the_lowest_frequencies_and_needs_no_data():
    patch = np.random.default_rng(0).random((6, 6))
    matrix = learn_projection(None, Settings(patch_size=6, dimensions=6, reduction="dct")).matrix
    waves = fft.dctn(patch, norm="ortho")
    np.testing.assert_allclose(patch.ravel() @ matrix, waves[[0, 0, 1, 1, 0, 2], [0, 1, 0, 1, 2, 0]])


def blob(x, y):
    return np.exp(-((x - 1.5) ** 2 / 30 + (y + 1) ** 2 / 14 + x * y / 60))


@pytest.mark.parametrize(
    ("name", "move"),
    [
        ("shift-x", lambda x, y: (1, 0)),
        ("shift-y", lambda x, y: (0, 1)),
        ("scale", lambda x, y: (x, y)),
        ("rotate", lambda x, y: (y, -x)),
        ("stretch", lambda x, y: (x, -y)),
        ("shear", lambda x, y: (y, x)),
    ],
)
def test_an_affine_tangent_is_the_derivative_of_its_transformation(name, move):
    y, x = np.mgrid[-12:13, -12:13].astype(float)
    dx, dy = move(x, y)
    derivative = (blob(x + 1e-5 * dx, y + 1e-5 * dy) - blob(x, y)) / 1e-5
    settings = Settings(patch_size=25, distance="tangent", tangents=(name,))
    tangent = tangents_of(blob(x, y).astype(np.float32).reshape(1, -1), settings)[0, 0]
    assert np.linalg.norm(tangent - derivative.ravel()) < 0.15 * np.linalg.norm(derivative)


def test_brightness_is_constant_and_thickness_the_squared_gradient():
    tangents = tangents_of(photo_patches(5, 0), Settings(patch_size=6, distance="tangent", tangents=TANGENTS))
    assert (tangents[:, 6] == 1).all()
    np.testing.assert_allclose(tangents[:, 7], tangents[:, 0] ** 2 + tangents[:, 1] ** 2, atol=1e-7)


def test_queries_hold_the_projected_patch_its_position_and_the_span_of_its_tangents():
    settings = Settings(patch_size=6, dimensions=20, points=("dense",), distance="tangent", position=0.5)
    projection = learn_projection(Moments.of(photo_patches(2000, 0)), settings)
    image = np.random.default_rng(0).random((8, 16, 1), np.float32)
    image[:, 8:] = 0.5
    planes = planes_of(image, settings)
    points = find_points(planes, settings)
    rows, patches = (
        Encoder(projection, settings).queries(planes, points),
        cut_patches(planes, points, settings),
    )
    np.testing.assert_allclose(rows[:, 0, :20], (patches - projection.mean) @ projection.matrix, atol=1e-5)
    np.testing.assert_allclose(
        rows[:, 0, 20:], ((points[:, 1:] + 0.5) / (8, 16) - 0.5) * projection.spread, atol=1e-6
    )
    raw = np.pad(tangents_of(patches, settings) @ projection.matrix, ((0, 0), (0, 0), (0, 2)))
    others = np.random.default_rng(1).standard_normal((10, 22))
    differences = others - rows[:, :1]
    ours = (differences**2).sum(axis=2) - ((differences @ rows[:, 1:].transpose(0, 2, 1)) ** 2).sum(axis=2)
    np.testing.assert_allclose(
        ours, squared_distances(np.concatenate([rows[:, :1], raw], axis=1), others), rtol=1e-3
    )
    assert (
        np.count_nonzero(np.abs(rows[-1, 1:]).sum(axis=1)) == 1
    )  # A flat patch can only change its brightness.


@pytest.mark.parametrize("assignment", ["hard", "soft"])
@pytest.mark.parametrize("square_root", [False, True])
def test_histograms_follow_their_formula(assignment, square_root):
    rng = np.random.default_rng(0)
    vectors, codebook, positions = (
        rng.standard_normal((90, 6)),
        rng.standard_normal((130, 6)),
        rng.random((90, 2)),
    )
    expected = np.zeros((5, 130))
    for (y, x), z in zip(positions, np.sqrt(squared_distances(vectors, codebook)), strict=True):
        share = z == z.min() if assignment == "hard" else np.maximum(z.mean() - SOFT_CUT * z.std() - z, 0)
        expected[[0, 1 + 2 * (y >= 0.5) + (x >= 0.5)]] += share
    settings = Settings(
        rule="loglinear", clusters=130, assignment=assignment, pooling=(1, 2), square_root=square_root
    )
    histogram = Quantiser(codebook, settings).histogram(vectors, positions)
    np.testing.assert_allclose(histogram ** (1 + square_root), expected.ravel() / expected.sum(), atol=1e-6)
