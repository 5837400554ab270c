import itertools

import numpy as np
import pytest
import pywt
from scipy import ndimage

from dpatch.features.patches import CONTRAST_FLOOR, cut_patches
from dpatch.features.planes import planes_of, sobel, two_bin, working_shape
from dpatch.features.points import find_points, patch_ids, patch_places
from dpatch.features.salient import saliency
from dpatch.settings import Settings


def noise(*shape):
    return np.random.default_rng(0).random(shape, np.float32)


def points_and_patches(image, **options):
    settings = Settings.of(options)
    planes = planes_of(image, settings)
    points = find_points(planes, settings)
    return points, cut_patches(planes, points, settings)


@pytest.mark.parametrize(("threshold", "budget"), [(0, 12), (0.03, 500)])
def test_variance_points_obey_threshold_and_budget(threshold, budget):
    image = noise(14, 17, 1) * np.linspace(0, 1, 17, dtype=np.float32)[:, None]
    points, patches = points_and_patches(image, patch_size=5, threshold=threshold, patches=budget)
    variances = {(y + 2, x + 2): image[y : y + 5, x : x + 5].var() for y in range(10) for x in range(13)}
    best = sorted((place for place in variances if variances[place] > threshold), key=variances.get)[-budget:]
    assert sorted(best) == [tuple(point) for point in points[:, 1:].tolist()]
    assert np.array_equal(patches, [image[y - 2 : y + 3, x - 2 : x + 3].ravel() for y, x in sorted(best)])


@pytest.mark.parametrize("kind", ["variance", "salient", "grid", "dense"])
@pytest.mark.parametrize("shape", [(1, 1), (1, 300), (3, 2), (40, 40)])
def test_a_flat_or_tiny_image_has_finite_patches(kind, shape):
    points, patches = points_and_patches(np.full((*shape, 1), 0.5, np.float32), points=kind, normalise=True)
    assert len(points) and np.isfinite(patches).all()


def test_the_grid_has_the_centres_of_15_by_20_cells_and_is_padded_with_zeros():
    points, patches = points_and_patches(np.ones((150, 100, 1), np.float32), points="grid", padding="zero")
    assert points[:, 1:].tolist() == [[y, x] for y in range(5, 150, 10) for x in range(2, 100, 5)]
    assert np.array_equal(patches[0].reshape(11, 11), np.tile([0] * 3 + [1] * 8, (11, 1)))


def test_the_border_pads_with_its_median():
    image = np.full((8, 8, 1), 0.25, np.float32)
    image[:, 4] = 1
    _, patches = points_and_patches(image, points="dense", patch_size=5, margin=2)
    assert np.array_equal(patches[4].reshape(5, 5)[:, 2], [0.25, 0.25, 1, 1, 1])


def test_a_large_window_is_the_patch_of_a_smaller_image():
    ramp = np.tile(np.arange(40, dtype=np.float32) / 40, (40, 1))[:, :, None]
    points, patches = points_and_patches(ramp, points="dense", patch_size=5, scales="5:5:45")
    assert np.unique(points[:, 0]).tolist() == list(range(8))  # A window of 45 does not fit.
    middle = patches[(points == [1, 10, 10]).all(axis=1)].reshape(5, 5)
    np.testing.assert_allclose(np.diff(middle), 2 / 40, atol=1e-6)


def test_saliency_equals_following_every_track():
    grey = noise(16, 32)
    laplacian, levels, rest = np.abs(ndimage.laplace(grey, mode="nearest")), [], grey
    while min(rest.shape) >= 2:
        rest, details = pywt.dwt2(rest, "db2", mode="periodization")
        levels.append(np.abs(details))
    expected = np.zeros_like(grey)
    for level, details in enumerate(levels):
        for orientation, y, x in np.ndindex(details.shape):
            total = details[orientation, y, x]
            for finer in [*(own[orientation] for own in levels[:level][::-1]), laplacian]:
                steps = itertools.product(range(-1, 3), repeat=2)
                children = [
                    ((2 * y + dy) % finer.shape[0], (2 * x + dx) % finer.shape[1]) for dy, dx in steps
                ]
                y, x = max(children, key=finer.__getitem__)
                total += 0 if finer is laplacian else finer[y, x]
            expected[y, x] = max(expected[y, x], total)
    np.testing.assert_allclose(saliency(grey), expected, rtol=1e-5)


def test_a_coefficients_children_are_its_wavelets_support():
    touching = [x for x in range(16) if pywt.dwt(np.eye(16)[x], "db2", mode="periodization")[1][3]]
    assert touching == [5, 6, 7, 8]


def test_the_most_salient_point_is_a_lone_dot():
    image = np.zeros((45, 61, 1), np.float32)
    image[13, 40] = 1
    assert points_and_patches(image, points="salient", salient_points=1)[0].tolist() == [[0, 13, 40]]


def test_sobel_equals_scipys():
    image = noise(7, 9, 1)
    expected = [ndimage.sobel(image[:, :, 0], axis, mode="nearest") / 8 for axis in (1, 0)]
    np.testing.assert_allclose(sobel(image), np.stack(expected, axis=2), atol=1e-6)


def test_two_bin_is_linear_on_each_side_of_the_median():
    image = noise(9, 9, 1) ** 3
    expected = np.interp(image, [image.min(), np.median(image), image.max()], [0, 0.5, 1])
    np.testing.assert_allclose(two_bin(image), expected, atol=1e-6)
    assert (two_bin(np.zeros((3, 3, 1), np.float32)) == 0.5).all()


def test_normalised_patches_follow_their_formula():
    options = {"points": "dense", "patch_size": 4, "colour": True}
    raw = points_and_patches(noise(6, 6, 3), **options)[1]
    expected = (raw - raw.mean(axis=1, keepdims=True)) / np.sqrt(
        raw.var(axis=1, keepdims=True) + CONTRAST_FLOOR
    )
    np.testing.assert_allclose(
        points_and_patches(noise(6, 6, 3), normalise=True, **options)[1], expected, atol=1e-5
    )


def test_working_shapes():
    assert working_shape(450, 100, Settings(height=225)) == (225, 50)
    assert working_shape(200, 100, Settings(size=50)) == (100, 50)
    assert working_shape(1, 5000, Settings(size=64)) == (1, 1024)
    assert working_shape(10_000, 10_000, Settings()) == (2048, 2048)


def test_an_id_gives_back_its_place():
    points = np.array([[0, 0, 0], [31, 8191, 5]], np.int16)
    assert patch_places(patch_ids(2**27 - 1, 7, points)).tolist() == [
        [2**27 - 1, 7, *point] for point in points.tolist()
    ]
