import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

from dpatch import InputError
from dpatch.data.tiling import Tiling, grid, touching
from dpatch.rules import mosaic


@settings(max_examples=200, deadline=None, derandomize=True)
@given(st.integers(1, 90), st.integers(1, 90), st.integers(4, 40), st.sampled_from([0, 0.25]))
def test_tiles_lie_in_the_image_and_cover_it(height, width, span, overlap):
    boxes, covered = grid((0, 0, width, height), (height, width), span, overlap), np.zeros((height, width))
    for x, y, across, down in boxes:
        assert (
            (down, across)
            == (min(span, height), min(span, width))
            == covered[y : y + down, x : x + across].shape
        )
        covered[y : y + down, x : x + across] += 1
    assert covered.all() and boxes.min() >= 0 and len(np.unique(boxes, axis=0)) == len(boxes)


def test_a_small_region_lies_in_the_middle_of_its_tile_and_too_many_tiles_are_refused():
    assert grid((40, 2, 10, 10), (100, 100), 20).tolist() == [[35, 0, 20, 20]]
    with pytest.raises(InputError, match="raise --tile"):
        grid((0, 0, 10**6, 10**6), (10**6, 10**6), 8)


def test_the_scale_follows_the_microns_where_a_file_has_them():
    tiling = Tiling(downsample=2).fixed([0.25, 0.25, 0.5], [])
    assert (tiling.mpp, tiling.tile) == (0.5, 256)
    assert [tiling.factor(mpp) for mpp in (0.25, 0.2513, 0.4, 1.0, None)] == [2, 2, 1.25, 0.5, 2]


def test_which_boxes_touch_a_mask():
    mask, boxes = np.random.default_rng(0).random((20, 30)) < 0.3, grid((0, 0, 300, 200), (200, 300), 50)
    naive = [mask[y // 10 : y // 10 + 5, x // 10 : x // 10 + 5].mean() >= 0.3 for x, y, *_ in boxes]
    assert touching(mask, boxes, (200, 300), 0.3).tolist() == naive


def test_cell_scores_against_painting_the_patches():
    rng = np.random.default_rng(0)
    boxes, scales = np.hstack([rng.integers(0, 9, (60, 2)), np.full((60, 2), 4)]), np.arange(60) % 2
    shares, naive = rng.normal(size=(60, 3)), np.zeros((4, 4, 3))
    for scale in (0, 1):
        painted = np.zeros((12, 12, 4))
        for (x, y, width, height), share in zip(boxes[scales == scale], shares[scales == scale], strict=True):
            painted[y : y + height, x : x + width] += [*share, 1]
        sums = painted.reshape(4, 3, 4, 3, 4).sum(axis=(1, 3))
        naive += 30 * sums[:, :, :3] / sums[:, :, 3:]
    found = mosaic.cell_scores(shares, boxes / 12, scales, np.array([1.0, 2, 3]), 4)
    np.testing.assert_allclose(found, naive - naive.mean(axis=(0, 1)) + [1, 2, 3], atol=1e-4)


def test_a_mosaic_on_the_disk_and_in_bands_is_the_blur_of_what_is_known(monkeypatch):
    monkeypatch.setattr(mosaic, "_BAND_VALUES", 100)
    values = np.random.default_rng(0).random((160, 12, 2), np.float32)
    joined, known = mosaic.Mosaic((1600, 120), 10, 2, False), np.zeros((160, 12, 1))
    for x, y, width, height in np.delete(grid((0, 0, 120, 1600), (1600, 120), 40), [4, 47], axis=0):
        joined.add(np.array([x, y, width, height]), values[y // 10 : y // 10 + 4, x // 10 : x // 10 + 4])
        known[y // 10 : y // 10 + 4, x // 10 : x // 10 + 4] = 1
    blurred = [ndimage.gaussian_filter(part, (1, 1, 0), mode="constant") for part in (values * known, known)]
    found = joined.joined(1)
    np.testing.assert_allclose(found, np.where(known, blurred[0] / blurred[1], np.nan), atol=1e-5)
    np.testing.assert_allclose(
        mosaic.halved(found), found.reshape(80, 2, 6, 2, 2).mean(axis=(1, 3)), atol=1e-6
    )


def test_feathered_tiles_blend_without_a_step():
    joined = mosaic.Mosaic((32, 56), 1, 1, True)
    for x, value in ((0, 0.0), (24, 1.0)):
        joined.add(np.array([x, 0, 32, 32]), np.full((32, 32, 1), value))
    steps = np.diff(joined.joined()[16, :, 0])
    assert steps.min() >= 0 and steps.max() < 0.3 and steps.sum() == pytest.approx(1)
