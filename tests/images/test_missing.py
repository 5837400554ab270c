"""Pixels that hold no data."""

from pathlib import Path
from typing import Any

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal

from dpatch.errors import UnreadableImage
from dpatch.images import Picture, decode, from_array
from tests.images.samples import dicom, noise, write_dicom

GAP = np.zeros((6, 5), bool)
GAP[1, :2] = True


def tagged(path: Path, values: np.ndarray, no_data: str, *tags: Any, **options: Any) -> Picture:
    tifffile.imwrite(path, values, extratags=[(42113, "s", 0, no_data, True), *tags], **options)
    return decode(str(path))


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_what_is_not_finite_is_missing(value: float) -> None:
    values = noise(6, 5, 3) / 255
    assert from_array(values).missing is None
    values[GAP, 1] = value
    picture = from_array(values)
    assert_array_equal(picture.missing, GAP)
    assert_array_equal(picture.values[~GAP], values[~GAP])


@pytest.mark.parametrize(
    ("dtype", "value", "text"),
    [
        ("f4", -9999, "-9999"),
        ("f4", -0.1, "-0.1"),
        ("f4", np.finfo("f4").min, "-3.40282e+38"),
        ("u2", 0, "0"),
    ],
)
def test_gdal_no_data(tmp_path: Path, dtype: str, value: float, text: str) -> None:
    values = np.full((6, 5), 7, dtype)
    assert tagged(tmp_path / "a.tif", values, text).missing is None
    values[GAP] = value
    assert_array_equal(tagged(tmp_path / "a.tif", values, text).missing, GAP)
    assert_array_equal(tagged(tmp_path / "a.tif", values, text, photometric="miniswhite").missing, GAP)
    assert_array_equal(
        tagged(tmp_path / "a.tif", values, text, (274, "H", 1, 6, True)).missing, np.rot90(GAP, -1)
    )
    with pytest.raises(UnreadableImage, match="no pixel has data"):
        tagged(tmp_path / "a.tif", np.full((6, 5), value, dtype), text)


def test_pure_red_is_no_gap(tmp_path: Path) -> None:
    values = np.full((6, 5, 3), (200, 0, 0), np.uint8)
    values[GAP] = 0
    assert_array_equal(tagged(tmp_path / "a.tif", values, "0").missing, GAP)


@pytest.mark.parametrize("photometric", ["MONOCHROME2", "MONOCHROME1"])
@pytest.mark.parametrize("stated", [("SS", -2000), ("US", 63536)])
def test_dicom_padding(tmp_path: Path, photometric: str, stated: tuple[str, int]) -> None:
    values = noise(6, 5).astype(np.int16)
    values[GAP] = -2000, -1990
    dataset = dicom(values, photometric, RescaleSlope=1, RescaleIntercept=-1024)
    dataset.add_new("PixelPaddingValue", *stated)
    assert_array_equal(decode(write_dicom(tmp_path / "a", dataset)).missing, values == -2000)
    dataset.add_new("PixelPaddingRangeLimit", "SS", -1500)
    assert_array_equal(decode(write_dicom(tmp_path / "a", dataset)).missing, GAP)


@pytest.mark.parametrize(("rule", "oracle"), [("mean", np.nanmean), ("max", np.nanmax)])
def test_frames_are_combined_where_they_have_data(rule: str, oracle: Any) -> None:
    values = noise(6, 5, 7) - 300.0
    values[GAP] = values[:, :, 0] = values[3, 3, 2:5] = np.nan
    picture = from_array(values, frames=rule)
    assert_array_equal(picture.missing, GAP)
    assert_array_equal(picture.values[~GAP][:, 0], oracle(values[~GAP], axis=1))
    assert from_array(values, frames="middle").missing.sum() == 3
