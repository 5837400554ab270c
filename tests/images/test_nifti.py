from pathlib import Path
from typing import Any

import nibabel
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from dpatch.errors import UnreadableImage
from dpatch.images import decode, list_images
from tests.images.samples import noise, write

SLICES = noise(5, 9, 8).astype(np.int16)
LPS = np.diag([-1.0, -1, 1, 1])


@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz"])
@pytest.mark.parametrize("kind", [nibabel.Nifti1Image, nibabel.Nifti2Image])
def test_slices_are_frames(tmp_path: Path, name: str, kind: Any) -> None:
    kind(SLICES.T, None).to_filename(tmp_path / name)
    write(tmp_path / "no suffix", (tmp_path / name).read_bytes())
    paths = list_images(str(tmp_path), need_labels=False).paths
    assert len(paths) == 2 and list_images(paths[0], need_labels=False).paths == paths[:1]
    with pytest.raises(UnreadableImage, match="has 5 slices"):
        decode(paths[0])
    assert_array_equal(decode(paths[0], frames="middle").values[:, :, 0], SLICES[2])
    assert_array_equal(decode(paths[1], frames="max").values[:, :, 0], SLICES.max(axis=0))
    data = Path(paths[0]).read_bytes()
    with pytest.raises(UnreadableImage, match="damaged"):
        decode(write(tmp_path / name, data[:-30]), frames="first")


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
@pytest.mark.parametrize("signs", [(1, 1), (1, -1), (-1, 1), (-1, -1)])
def test_a_slice_lies_as_in_dicom_however_it_is_stored(tmp_path: Path, order: Any, signs: Any) -> None:
    image = nibabel.Nifti1Image(SLICES.T, LPS).as_reoriented(
        np.array([*zip(order, signs, strict=True), (2, 1)])
    )
    image.to_filename(tmp_path / "a.nii")
    assert_array_equal(decode(str(tmp_path / "a.nii"), frames="first").values[:, :, 0], SLICES[0])


def test_scaling_display_range_and_gaps(tmp_path: Path) -> None:
    values = SLICES[0] / 7 - 3
    image = nibabel.Nifti1Image(values.T, LPS, dtype=np.int16)
    image.header["cal_min"], image.header["cal_max"] = -1, 20
    image.to_filename(tmp_path / "a.nii")
    picture = decode(str(tmp_path / "a.nii"))
    assert_allclose(picture.values[:, :, 0], values, atol=1e-3)
    assert (picture.range, picture.windowed) == ((-1, 20), True)
    values[2, 3] = np.nan
    nibabel.Nifti1Image(values.T, LPS).to_filename(tmp_path / "a.nii")
    assert_array_equal(decode(str(tmp_path / "a.nii")).missing, np.isnan(values))


def test_limits_are_checked_from_the_header(tmp_path: Path) -> None:
    image = nibabel.Nifti1Image(SLICES, LPS)
    data = bytearray(image.to_bytes())
    data[42:48] = np.array([3000] * 3, "<i2").tobytes()
    with pytest.raises(UnreadableImage, match="over the limit"):
        decode(write(tmp_path / "a.nii", bytes(data)), frames="max")
