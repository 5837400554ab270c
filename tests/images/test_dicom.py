from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pydicom import Dataset, encaps, pixels, uid

from dpatch.errors import UnreadableImage
from dpatch.images import decode, list_images, value_range
from tests.images.samples import as_seen, dicom, noise, write_dicom

STORED = noise(12, 10).astype(np.uint16) * 16


def seen(tmp_path: Path, dataset: Dataset) -> np.ndarray:
    return as_seen(decode(write_dicom(tmp_path / "image", dataset)))[:, :, 0]


def item(**elements: object) -> list[Dataset]:
    dataset = Dataset()
    dataset.update(elements)
    return [dataset]


@pytest.mark.parametrize("photometric", ["MONOCHROME2", "MONOCHROME1"])
def test_rescale_and_window_follow_the_standard_without_clipping(tmp_path: Path, photometric: str) -> None:
    signed = STORED.astype(np.int16) - 2048
    view = {"WindowCenter": [40, 500], "WindowWidth": [400, 2000]}
    dataset = dicom(signed, photometric, 12, RescaleSlope=0.5, RescaleIntercept=-100, **view)
    expected = (signed * 0.5 - 100 - 39.5) / 399 + 0.5
    assert_allclose(seen(tmp_path, dataset), expected if photometric[-1] == "2" else 1 - expected, atol=1e-5)


def test_without_a_window_the_stored_bits_are_the_range(tmp_path: Path) -> None:
    assert_allclose(seen(tmp_path, dicom(STORED // 8, bits=12)), STORED // 8 / 4095, atol=1e-6)
    assert_allclose(seen(tmp_path, dicom(STORED, "MONOCHROME1", 12)), 1 - STORED / 4095, atol=1e-6)


def test_sixteen_stored_bits_leave_the_range_to_the_collection(tmp_path: Path) -> None:
    assert_allclose(seen(tmp_path, dicom(STORED)), STORED / 4095, atol=1e-6)


def test_a_window_in_a_functional_group(tmp_path: Path) -> None:
    groups = item(FrameVOILUTSequence=item(WindowCenter=500.5, WindowWidth=1001))
    assert_allclose(
        seen(tmp_path, dicom(STORED, SharedFunctionalGroupsSequence=groups)), STORED / 1000, atol=1e-6
    )


def test_a_look_up_table(tmp_path: Path) -> None:
    table = Dataset()
    table.add_new("LUTDescriptor", "US", [3, 0, 8])
    table.add_new("LUTData", "US", [255, 0, 51])
    assert_allclose(
        seen(tmp_path, dicom(np.array([[0, 1, 2, 9]], "u1"), VOILUTSequence=[table])), [[1, 0, 0.2, 0.2]]
    )


def test_an_override_is_another_window(tmp_path: Path) -> None:
    picture = decode(
        write_dicom(tmp_path / "a", dicom(STORED, bits=12, RescaleIntercept=-1024, RescaleSlope=1))
    )
    assert value_range(picture, {}, (-160, 240)) == (-160, 240)


def test_a_file_without_preamble_or_suffix(tmp_path: Path) -> None:
    dataset = dicom(STORED)
    del dataset.file_meta
    dataset.save_as(tmp_path / "1.2.840.5", implicit_vr=True)
    (path,) = list_images(str(tmp_path), need_labels=False).paths
    assert_array_equal(decode(path).values[:, :, 0], STORED)


def test_a_missing_plug_in_names_the_extra(tmp_path: Path) -> None:
    if pixels.get_decoder(uid.JPEGLosslessSV1).is_available:
        pytest.skip("the plug-in is installed")
    dataset = dicom(STORED, PixelData=encaps.encapsulate([b"\xff\xd8"]))
    dataset.file_meta.TransferSyntaxUID = uid.JPEGLosslessSV1
    with pytest.raises(UnreadableImage, match=r"dpatch\[dicom\]"):
        decode(write_dicom(tmp_path / "a", dataset))
