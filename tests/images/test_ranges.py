import numpy as np
import pytest

from dpatch.errors import InputError, UnreadableImage
from dpatch.images import Picture, extent_in_collection, fix_ranges, from_array, value_range, working_image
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
        ((290, 310), (272, 320)),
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
    assert value_range(from_array(GREY.astype("u2") * 256), {}) == (0, 65535)
    assert value_range(from_array(GREY / 255), fixed) == (0, 1)


def test_an_override_for_deep_files_leaves_eight_bit_files_alone() -> None:
    assert value_range(from_array(GREY.astype("u2")), {"uint16": (0, 255)}, (0, 4095)) == (0, 4095)
    assert value_range(from_array(GREY), {}, (0, 4095)) == (0, 255)
    assert value_range(from_array(GREY // 16), {}, (0, 16)) == (0, 16)


def test_values_far_outside_are_refused_with_advice() -> None:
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


def fixed_from(arrays: list[np.ndarray]) -> dict[str, tuple[float, float]]:
    pictures = [
        Picture(a[:, :, None], None, False, np.isnan(a) if np.isnan(a).any() else None) for a in arrays
    ]
    extents = [extent for picture in pictures if (extent := extent_in_collection(picture))]
    return fix_ranges({pictures[0].kind: extents} if extents else {})


def read(array: np.ndarray, fixed: dict, override: tuple[float, float] | None = None) -> np.ndarray:
    picture = from_array(array)
    return working_image(picture, value_range(picture, fixed, override), array.shape[:2], False)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", range(40))
def test_stray_pixels_and_an_odd_image_neither_move_the_range_nor_lose_an_image(seed: int) -> None:
    random = np.random.default_rng(seed)
    dtype, white, strays = [
        ("f4", 1, [-9999, -7.5, 3e38, -3e38, 40, np.nan]),
        ("f8", 255, [1e308, -1e9, 70000, np.nan]),
        ("u2", 1023, [65535, 4000, 60001]),
        ("i2", 4095, [-32768, 32767, 20000, -5000]),
    ][seed % 4]
    side, count = random.choice([8, 16, 50, 300]), random.integers(5, 20)
    arrays = [(random.uniform(0, 0.95, (side, side)) * white).astype(dtype) for _ in range(count)]
    for array in arrays:
        spots = random.choice(array.size, max(3, array.size // 500), replace=False)
        array.flat[spots] = random.choice(strays, len(spots))
    odd = (random.uniform(3, 7, (side, side)) * white).astype(dtype)
    fixed = fixed_from([*arrays, odd])
    assert list(fixed.values()) == [(0, white)]
    for array in arrays:
        picture = Picture(array[:, :, None], None, False, np.isnan(array))
        image = working_image(picture, value_range(picture, fixed), array.shape, False)[:, :, 0]
        plain = (array >= 0) & (array <= white)
        np.testing.assert_allclose(image[plain], array[plain] / white, atol=1e-6)
        assert 0 <= image.min() <= image.max() <= 1
    with pytest.raises(UnreadableImage, match="outside the range"):
        read(odd, fixed)


@pytest.mark.parametrize(("dtype", "fill"), [("f4", -9999), ("f4", -3.4e38), ("i2", -32768), ("u2", 65535)])
def test_an_undeclared_border_of_fill_in_every_image_does_not_count(dtype: str, fill: float) -> None:
    arrays = np.random.default_rng(0).uniform(0, 4000, (6, 16, 16)).astype(dtype)
    arrays[:, :10] = fill
    fixed = fixed_from(list(arrays))
    assert list(fixed.values()) == [value_range(from_array(arrays[0]), fixed)] == [(0, 4095)]


def test_sparse_stars_keep_their_brightness_and_an_empty_field_is_read() -> None:
    arrays = np.random.default_rng(0).normal(100, 5, (10, 600, 600)).astype("u2")
    for number, array in enumerate(arrays[:4]):
        array[301:303, 7:9] = 1000 + 2000 * (number % 2)
    arrays[:, 5, 5] = 50000
    fixed = fixed_from(list(arrays))
    stars = [read(array, fixed)[301, 7, 0] for array in arrays[[0, 1, 9]]]
    np.testing.assert_allclose(stars, [1000 / 4095, 3000 / 4095, 100 / 4095], atol=0.005)


def test_thin_lines_count() -> None:
    assert fixed_from([np.eye(32, dtype="u2") * 3000] * 6) == {"uint16": (0, 4095)}


@pytest.mark.parametrize("brightest", [0, 1, 12, 60, 255])
def test_lossless_copies_are_read_alike_however_dark(brightest: int) -> None:
    originals = np.random.default_rng(0).integers(0, brightest + 1, (6, 8, 8)).astype("u1")
    for copies in (originals.astype("u2") * 257, originals / np.float32(255), originals / 255):
        for fixed in ({}, {"uint16": (0, 4095)}, fixed_from(list(copies))):
            assert np.array_equal(read(copies[0], fixed), read(originals[0], {}))


def test_a_model_that_does_not_clip_keeps_the_range_that_it_fixed_for_copies() -> None:
    picture = from_array((GREY // 8).astype("u2") * 257)
    assert value_range(picture, {"uint16": (0, 16383)}, clip=False) == (0, 16383)


SPARSE = np.where(np.eye(8) + np.eye(8, k=1), GREY, 0)


@pytest.mark.parametrize(
    ("array", "fixed"),
    [
        (GREY.astype("u2") * 16, {}),
        (np.where(np.eye(8, k=7), 65535, GREY.astype("u2") * 16).astype("u2"), {}),
        (GREY.astype("u2") * 64, {}),
        (GREY.astype("i2") * 8 - 1000, {}),
        (GREY / 255e3, {}),
        (GREY / 255, {"float": (0, 255)}),
        (GREY.astype("f4"), {"float": (0, 1)}),
        (SPARSE.astype("f4"), {"float": (0, 1)}),
        (GREY / 127.5 - 1, {"float": (0, 1)}),
        (GREY.astype("u2") * 256, {"uint16": (0, 4095)}),
        (GREY / 50 + 330, {"float": (272, 320)}),
        (GREY / 50 + 250, {"float": (272, 320)}),
    ],
)
def test_an_image_on_another_scale_is_refused(array: np.ndarray, fixed: dict) -> None:
    with pytest.raises(UnreadableImage, match=r"its values, .* the range .* --value-range"):
        read(array, fixed)


def test_a_large_glint_is_clipped() -> None:
    array = noise(32, 32).astype("u2") * 4
    array[:12, :12] = 4000
    assert np.array_equal(
        read(array, {"uint16": (0, 1023)}), read(array.clip(0, 1023), {"uint16": (0, 1023)})
    )


@pytest.mark.parametrize("misfit", [GREY.astype("u2") * 16, GREY.astype("f4")])
def test_the_advice_reads_the_image_and_leaves_the_others(misfit: np.ndarray) -> None:
    with pytest.raises(UnreadableImage) as refusal:
        read(misfit, {})
    advice = tuple(map(float, str(refusal.value).split("--value-range ")[1].split()[0].split(",")))
    np.testing.assert_allclose(read(misfit, {}, advice), read(GREY, {}), atol=0.005)
    for other in (GREY, GREY / 256, GREY.astype("u2") * 257, (GREY // 20).astype("u2") * 257):
        assert np.array_equal(read(other, {}, advice), read(other, {}))


def test_a_window_may_cut_off_most_of_an_image() -> None:
    units = np.where(SPARSE, 40, -1000).astype("i2")
    assert np.unique(read(units, {}, (-160, 240))).tolist() == [0, 0.5]


def test_an_image_without_any_data_is_refused() -> None:
    picture = Picture(np.full((4, 4, 1), np.nan), None, False, np.ones((4, 4), bool))
    assert extent_in_collection(picture) is None
    with pytest.raises(UnreadableImage, match="no data"):
        value_range(picture, {})
