import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage
from sklearn.metrics import roc_auc_score

from dpatch.features.boxes import origin_of
from dpatch.features.defects import with_defect
from dpatch.features.planes import COPIES, turned
from dpatch.features.poses import thumbnail, unlikeness
from dpatch.features.projection import Moments, sketch_axes
from dpatch.rules.novelty import GoodScores, Strangeness, beyond_fence, groups_for
from dpatch.verbs.evaluate_detector import pixel_counts
from tests.parts import washer


def lattice(values):
    rows, columns = ((np.arange(side) + 0.5) / side for side in values.shape)
    positions = np.stack(np.meshgrid(rows, columns, indexing="ij"), axis=2).reshape(-1, 2)
    return Strangeness.of(values.ravel().astype(np.float32) ** 2, positions)


def test_blur_score_and_map_against_scipy():
    values = np.random.default_rng(0).random((30, 40))
    found, kernel = lattice(values), np.array([0.1, 0.8, 0.1])
    blurred = ndimage.convolve(values, np.outer(kernel, kernel), mode="nearest")
    np.testing.assert_allclose(found.values, blurred, atol=1e-6)
    assert found.score == pytest.approx(np.sort(blurred.ravel())[-4:].mean())
    wide = 0.3 * blurred + 0.7 * ndimage.gaussian_filter(blurred, 2, mode="nearest")
    mapped = wide + np.clip((blurred / found.score - 0.85) / 0.15, 0, 1) * np.maximum(blurred - wide, 0)
    assert mapped.max() == pytest.approx(blurred.max())
    zoomed = ndimage.zoom(mapped, (3, 2), order=1, mode="nearest", grid_mode=True)
    np.testing.assert_allclose(found.map(90, 80), zoomed, atol=1e-5)


def test_regions_are_the_connected_patches_above_the_threshold():
    values = np.zeros((10, 20))
    values[0, 0], values[4:6, 10:13], values[6, 13] = 1, 2, 3
    (first, peak), (second, _) = lattice(values).regions(0.7)
    np.testing.assert_allclose([first, second], [[0.5, 0.4, 0.2, 0.3], [0, 0, 0.05, 0.1]])
    assert peak == 6 * 20 + 13


@settings(max_examples=100, deadline=None, derandomize=True)
@given(
    st.lists(st.tuples(st.integers(0, 9), st.integers(0, 7)), min_size=1, max_size=19),
    st.sampled_from([0.01, 0.2, 0.25, 0.5]),
)
def test_p_values_and_the_threshold_against_the_definition(images, rate):
    scores, groups = np.array(images).T
    good, new = GoodScores.of(np.arange(len(scores)), scores * 1.0, groups), np.arange(-1, 11, 0.5)
    names = set(groups)
    naive = [(1 + sum(np.mean(scores[groups == g] >= s) for g in names)) / (len(names) + 1) for s in new]
    np.testing.assert_allclose(good.p_values(new), naive)
    promised = max(rate, 1 / (len(names) + 1))
    assert np.array_equal(new > good.threshold(rate), np.array(naive) <= promised + 1e-12)


@pytest.mark.parametrize("draw", ["normal", "gumbel", "exponential"])
@pytest.mark.parametrize("rate", [0.01, 0.05])
def test_the_fence_adds_few_false_alarms_and_defects_do_not_blind(draw, rate):
    rng, ids, rates = np.random.default_rng(0), np.arange(299), []
    for _ in range(200):
        scores, fresh = 10 + getattr(rng, draw)(size=299), 10 + getattr(rng, draw)(size=1000)
        rates.append(np.mean(fresh > GoodScores.of(ids, scores, ids).threshold(rate)))
    assert rate - 0.002 < np.mean(rates) < rate + 0.003
    scores[:15] = 30
    assert beyond_fence(scores)[:15].all() and GoodScores.of(ids, scores, ids).threshold(rate) < 20


def test_the_groups_that_a_rate_takes():
    assert [groups_for(rate) for rate in (0.01, 0.05, 0.03, 0.5)] == [99, 19, 33, 1]


def test_pixel_figures_against_a_sweep():
    rng, masks = np.random.default_rng(0), np.zeros((2, 40, 40), bool)
    masks[0, 2:5, 2:5] = masks[0, 20:35, 10:30] = masks[1, 8:12, 30:] = True
    scores = np.round(1 + 0.2 * rng.random(masks.shape) + masks * np.linspace(0.02, 0.2, 40)[:, None], 3)
    found = (pixel_counts(scores[0], masks[0], 1.1) + pixel_counts(scores[1], masks[1], 1.1)).figures()
    assert found["pixel_auc"] == pytest.approx(roc_auc_score(masks.ravel(), scores.ravel()), abs=1e-6)
    defects, levels = (
        (scores[0, 2:5, 2:5], scores[0, 20:35, 10:30], scores[1, 8:12, 30:]),
        np.unique(scores)[::-1],
    )
    false = [np.mean(scores[~masks] >= level) for level in levels]
    overlap = [np.mean([np.mean(one >= level) for one in defects]) for level in levels]
    assert found["aupro"] == pytest.approx(
        np.interp(np.linspace(1e-6, 0.3, 9999), false, overlap).mean(), abs=1e-3
    )


def test_a_sketch_keeps_distances_off_the_principal_axes():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(4000, 200)) * np.r_[np.full(10, 10), np.full(50, 1), np.full(140, 0.01)]
    axes, new = sketch_axes(Moments.of(rows), 80, 0), rng.normal(size=(500, 200)) * (np.arange(200) >= 60)
    assert np.square(new @ axes).sum() / np.square(new).sum() == pytest.approx(1, abs=0.05)
    variances = np.linalg.eigvalsh(np.cov(rows.T))[::-1]
    damped = variances / (1 + variances / variances.mean())
    np.testing.assert_allclose((rows @ axes).var(axis=0, ddof=1)[:60], damped[:60], rtol=1e-6)


@pytest.mark.parametrize("copy", sorted({*COPIES["rotate"], *COPIES["spin"]}))
def test_a_box_in_a_copy_goes_back_to_its_origin(copy):
    image = np.zeros((80, 100, 1), np.float32)
    image[28:33, 58:63] = 1
    view = turned(image, copy)[:, :, 0]
    y, x = (np.array(ndimage.center_of_mass(view)) + 0.5) / view.shape
    box = origin_of(np.array([x - 0.01, y - 0.01, 0.02, 0.02]), copy, image.shape)
    np.testing.assert_allclose(box[:2] + box[2:] / 2, [0.605, 30.5 / 80], atol=0.002)


def test_turns_explain_bars_at_any_angle_and_not_bars_that_lie_alike():
    def bars(angles):
        y, x = np.indices((64, 64)) - 31.5
        places = [(x + 1j * y) * np.exp(1j * angle) for angle in angles]
        shapes = [(np.abs(z.real) < 25) & (np.abs(z.imag) < 4 + z.real / 10) for z in places]
        return [thumbnail(shape[:, :, None].astype(np.float32)) for shape in shapes]

    anyhow, alike = bars(np.arange(8) * 2.4), bars(np.linspace(-0.1, 0.1, 8))
    assert unlikeness(anyhow, COPIES["spin"]) < 0.5 * unlikeness(anyhow, COPIES["none"])
    assert unlikeness(alike, COPIES["spin"]) == pytest.approx(unlikeness(alike, COPIES["none"]))


def test_synthetic_defects_are_small_and_seeded():
    image = washer(0, side=128)[0][:, :, None] / np.float32(255)
    copies = [with_defect(image, np.random.default_rng(seed)) for seed in range(20)]
    assert all(0 < np.mean(np.abs(copy - image) > 0.01) < 0.1 for copy in copies)
    assert np.array_equal(copies[3], with_defect(image, np.random.default_rng(3)))
    assert with_defect(image[:1, :2], np.random.default_rng(0)).shape == (1, 2, 1)
