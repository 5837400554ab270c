import numpy as np
import pytest

from dpatch.errors import InputError, UnreadableImage
from dpatch.images import fix_ranges, from_array, value_range
from tests.images.samples import noise

GREY = noise(8, 8)


@pytest.mark.parametrize(
    ("extent", "expected"),
    [
        ((90, 3900), (0, 4095)),
        ((0, 4096), (0, 4095)),
        ((0, 60000), (0, 65535)),
        ((0.1, 0.4), (0, 1)),
        ((-0.03, 1.02), (0, 1)),
        ((3, 140), (0, 255)),
        ((0, 16), (0, 16)),
        ((-1, 0.98), (-1, 1)),
        ((-80, -10), (-128, 0)),
        ((0, 0.0009), (0, 2**-10)),
        ((290, 310), (288, 320)),
        ((0, 0), (0, 1)),
        ((200, 200), (0, 255)),
    ],
)
def test_ranges_are_round(extent: tuple[float, float], expected: tuple[float, float]) -> None:
    assert fix_ranges({"float": extent}) == {"float": expected}


def test_header_then_collection_then_custom() -> None:
    fixed = {"uint8": [0, 16], "uint16": [0, 4095]}
    assert value_range(from_array(GREY), fixed) == (0, 255)
    assert value_range(from_array(GREY.astype("u2")), fixed) == (0, 4095)
    assert value_range(from_array(GREY.astype("u2")), {}) == (0, 65535)
    assert value_range(from_array(GREY / 255), fixed) == (0, 1)


def test_an_override_for_deep_files_leaves_eight_bit_files_alone() -> None:
    assert value_range(from_array(GREY.astype("u2")), {"uint16": (0, 255)}, (0, 4095)) == (0, 4095)
    assert value_range(from_array(GREY), {}, (0, 4095)) == (0, 255)
    assert value_range(from_array(GREY // 16), {}, (0, 16)) == (0, 16)


def test_values_far_outside_name_the_mend() -> None:
    picture = from_array(GREY.astype(float))
    with pytest.raises(UnreadableImage, match="--value-range 0,255"):
        value_range(picture, {})
    with pytest.raises(UnreadableImage, match="--value-range -1,1"):
        value_range(from_array(GREY / 127.5 - 1), {}, (0, 1))
    assert value_range(picture, {}, check=False) == (0, 1)
    assert value_range(from_array(GREY / 200), {}) == (0, 1)


@pytest.mark.parametrize("override", [(1, 1), (5, 0), (0, np.nan), (0, np.inf), (1,)])
def test_an_override_must_be_a_range(override: tuple[float, ...]) -> None:
    with pytest.raises(InputError, match="--value-range"):
        value_range(from_array(GREY), {}, override)
