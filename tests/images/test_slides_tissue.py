import numpy as np
import pytest

from dpatch.images.picture import Picture, make_picture
from dpatch.images.slides import tissue

SPOT = np.s_[30:70, 20:60]


def field(colour, grain=0.7, dtype="u1"):
    values = np.random.default_rng(0).normal(colour, grain, (100, 120, len(colour)))
    return values.round().clip(0, np.iinfo(dtype).max).astype(dtype)


def with_spot(background, spot):
    background[SPOT] = spot[SPOT]
    return background


def assert_only_the_spot(mask):
    assert mask[SPOT][2:-2, 2:-2].all() and mask.sum() < 1.05 * mask[SPOT].size


@pytest.mark.parametrize("glass", [(243, 243, 243), (255, 255, 255), (228, 225, 230)])
@pytest.mark.parametrize("darker, grain", [((60, 150, 90), 20), ((3, 9, 5), 0.7), ((4, 4, 4), 5)])
def test_stained_and_pale_tissue_on_glass(glass, darker, grain):
    values = with_spot(field(glass), field(np.subtract(glass, darker), grain))
    assert_only_the_spot(tissue(make_picture(values)))


@pytest.mark.parametrize("fill", [0, 255])
def test_unscanned_areas_beside_glass(fill):
    values = with_spot(field((240, 237, 240)), field((200, 90, 150), 20))
    values[:, 70:] = fill
    assert_only_the_spot(tissue(make_picture(values)))


@pytest.mark.parametrize("floor", [0, 100])
def test_fluorescence_keeps_what_is_dim_in_one_channel(floor):
    dim = field((floor, floor, floor, floor, floor + 80), 0.4, "u2")
    dim[40:45, 30:35] = 30_000
    assert_only_the_spot(tissue(Picture(with_spot(field((floor,) * 5, 0.4, "u2"), dim), None)))


@pytest.mark.parametrize(
    "values",
    [
        field((128,), 1),
        field((215,), 1),
        field((235,), 9),
        field((8,), 4),
        field((240, 215, 230)),
        with_spot(field((90, 120, 70), 25), field((15, 30, 40))),  # a lake
        field((500,), 100, "i2") - 1000,
    ],
)
def test_an_image_without_blank_is_kept_whole(values):
    assert tissue(make_picture(values)).all()


@pytest.mark.parametrize(
    "values",
    [field((243, 241, 244)), np.zeros((3, 3), "u1"), np.full((9, 9), np.nan), np.full((1, 1), 250, "u1")],
)
def test_all_blank(values):
    assert not tissue(make_picture(values)).any()
