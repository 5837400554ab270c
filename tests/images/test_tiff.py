"""Series, axes and bands."""

from pathlib import Path
from typing import Any

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal
from PIL import Image

from dpatch.errors import UnreadableImage
from dpatch.images import decode, limits
from dpatch.images.picture import make_picture, upright
from tests.images.samples import noise

RGB = noise(60, 80, 3)
WRITERS: dict[str, dict[str, Any]] = {
    "imagej": {"imagej": True},
    "truncated": {"imagej": True, "truncate": True},
    "ome": {"ome": True, "photometric": "minisblack"},
    "shaped": {"photometric": "minisblack"},
}


@pytest.fixture
def path(tmp_path: Path) -> str:
    return str(tmp_path / "a.tif")


@pytest.mark.parametrize("metadata", [None, {}], ids=["plain", "shaped"])
@pytest.mark.parametrize("layout", ["unmarked", "square", "sub-directory"])
def test_a_leading_thumbnail_is_not_the_image(path: str, layout: str, metadata: Any) -> None:
    options = {"subfiletype": 1, "subifds": 1} if layout == "sub-directory" else {}
    with tifffile.TiffWriter(path) as file:
        file.write(RGB[:12, :12] if layout == "square" else RGB[::5, ::5], metadata=metadata, **options)
        file.write(RGB, metadata=metadata)
    for rule in "refuse", "first":
        assert_array_equal(decode(path, frames=rule).values, RGB)


def test_pages_of_several_sizes_stay_pages_in_their_order(path: str) -> None:
    pages = [RGB, RGB[:50, :70], RGB[::-1]]
    with tifffile.TiffWriter(path) as file:
        for page in pages:
            file.write(page, metadata=None)
    with pytest.raises(UnreadableImage, match="has 3 pages"):
        decode(path)
    assert_array_equal(decode(path, frames="middle").values, pages[1])


def test_sensor_data_is_not_read_as_its_preview(path: str) -> None:
    with tifffile.TiffWriter(path) as file:
        file.write(RGB[::5, ::5], subfiletype=1, subifds=1, metadata=None)
        file.write(RGB[:, :, 0].astype(np.uint16), photometric="cfa", metadata=None)
    with pytest.raises(UnreadableImage, match="camera raw"):
        decode(path)


@pytest.mark.parametrize("writer", WRITERS)
@pytest.mark.parametrize("channels", [2, 3])
def test_frames_keep_their_channels_apart(path: str, writer: str, channels: int) -> None:
    stack = noise(2, 5, channels, 9, 8).astype(np.uint16)
    tifffile.imwrite(path, stack, metadata={"axes": "TZCYX"}, **WRITERS[writer])
    expected = {"first": stack[0, 0], "middle": stack[1, 2], "max": stack.max(axis=(0, 1))}
    for rule, planes in (expected | {"mean": np.rint(stack.mean(axis=(0, 1)))}).items():
        values = decode(path, frames=rule).values.transpose(2, 0, 1)
        assert_array_equal(values[:channels], planes)
        assert not values[channels:].any()
    with pytest.raises(UnreadableImage, match="has 10 frames"):
        decode(path)


@pytest.mark.parametrize("axes", ["CZYX", "YXZC", "ZYXC"])
def test_stated_axes_count_for_more_than_pages(path: str, axes: str) -> None:
    stack = noise(5, 9, 8, 3)
    stored = stack.transpose(["ZYXC".index(axis) for axis in axes])
    tifffile.imwrite(path, stored, metadata={"axes": axes}, photometric="minisblack")
    assert_array_equal(decode(path, frames="max").values, stack.max(axis=0))


def test_more_channels_than_colours_are_not_mixed_with_frames(path: str) -> None:
    stack = noise(5, 4, 9, 8)
    bands = {"photometric": "rgb", "planarconfig": "separate", "extrasamples": [0]}
    for options in {"imagej": True, "metadata": {"axes": "ZCYX"}}, bands:
        tifffile.imwrite(path, stack, **options)
        with pytest.raises(UnreadableImage, match="5 frames of 4 channels"):
            decode(path, frames="max")
        assert_array_equal(decode(path, frames="first").values[:, :, 0], stack[0, 0])


def test_one_file_of_an_ome_set_is_read_alone(path: str) -> None:
    tifffile.imwrite(path, noise(2, 9, 8), ome=True, metadata={"axes": "ZYX"})
    description = tifffile.tiffcomment(path).replace('PlaneCount="2"', 'PlaneCount="1"')
    tifffile.imwrite(path, noise(9, 8), description=description, metadata=None)
    assert_array_equal(decode(path).values[:, :, 0], noise(9, 8))


@pytest.mark.parametrize("declared", ["as a band", "as alpha", "not at all"])
def test_a_fourth_band_is_neither_dropped_nor_alpha(path: str, declared: str) -> None:
    bands = np.dstack([RGB // 2, noise(60, 80).clip(9, 240)])
    tifffile.imwrite(path, bands, photometric="rgb", extrasamples=[2 if declared == "as alpha" else 0])
    if declared == "not at all":  # the tag ExtraSamples becomes a private one
        Path(path).write_bytes(Path(path).read_bytes().replace(b"\x52\x01\x03\x00", b"\xe8\xfd\x03\x00", 1))
    assert_array_equal(decode(path).values, bands)
    assert_array_equal(decode(path, frames="max").values[:, :, 0], bands.max(axis=2))


def test_alpha_and_a_filler_are_no_bands(path: str) -> None:
    tifffile.imwrite(path, np.dstack([RGB, np.zeros((60, 80), "u1")]), photometric="rgb", extrasamples=[0])
    assert_array_equal(decode(path).values, RGB)
    tifffile.imwrite(path, rgba := np.dstack([RGB, noise(60, 80)]))
    assert_array_equal(decode(path).values, make_picture(rgba).values)


@pytest.mark.parametrize("compression", [None, "zlib", "jpeg"])
@pytest.mark.parametrize("planar", ["contig", "separate"])
def test_ycbcr_is_converted(path: str, compression: str | None, planar: str) -> None:
    smooth = Image.fromarray(noise(3, 3, 3)).resize((64, 48), Image.Resampling.BILINEAR)
    stored = np.moveaxis(np.asarray(smooth.convert("YCbCr")), 2, 0 if planar == "separate" else 2)
    options: Any = {"planarconfig": planar, "compression": compression, "subsampling": (1, 1)}
    for orientation in range(1, 9):
        tifffile.imwrite(
            path, stored, photometric="ycbcr", extratags=[(274, "H", 1, orientation, True)], **options
        )
        expected = upright(make_picture(np.asarray(smooth, float)), orientation).values
        assert np.abs(decode(path).values - expected).mean() < 2


def test_too_many_pages(path: str, monkeypatch: pytest.MonkeyPatch) -> None:
    tifffile.imwrite(path, stack := noise(9, 6, 5), metadata=None)
    monkeypatch.setattr(limits, "MAX_FRAMES", 5)
    with pytest.raises(UnreadableImage, match="over 5 pages"):
        decode(path, frames="max")
    assert_array_equal(decode(path, frames="first").values[:, :, 0], stack[0])
