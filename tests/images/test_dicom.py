import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pydicom import Dataset, encaps, pixels, uid

from dpatch.errors import UnreadableImage
from dpatch.images import decode, limits, list_images, value_range
from tests.images.samples import as_seen, dicom, ends_the_job, noise, write_dicom

STORED = noise(12, 10).astype(np.uint16) * 16


def seen(tmp_path: Path, dataset: Dataset) -> np.ndarray:
    return as_seen(decode(write_dicom(tmp_path / "image", dataset)))[:, :, 0].clip(0, 1)


def item(**elements: object) -> list[Dataset]:
    dataset = Dataset()
    dataset.update(elements)
    return [dataset]


@pytest.mark.parametrize("photometric", ["MONOCHROME2", "MONOCHROME1"])
def test_rescale_and_window_follow_the_standard(tmp_path: Path, photometric: str) -> None:
    signed = STORED.astype(np.int16) - 2048
    view = {"WindowCenter": [40, 500], "WindowWidth": [400, 2000]}
    dataset = dicom(signed, photometric, 12, RescaleSlope=0.5, RescaleIntercept=-100, **view)
    expected = (signed * 0.5 - 100 - 39.5) / 399 + 0.5
    expected = (expected if photometric[-1] == "2" else 1 - expected).clip(0, 1)
    assert_allclose(seen(tmp_path, dataset), expected, atol=1e-5)


def test_without_a_window_the_stored_bits_are_the_range(tmp_path: Path) -> None:
    assert_allclose(seen(tmp_path, dicom(STORED // 8, bits=12)), STORED // 8 / 4095, atol=1e-6)
    assert_allclose(seen(tmp_path, dicom(STORED, "MONOCHROME1", 12)), 1 - STORED / 4095, atol=1e-6)


def test_sixteen_stored_bits_leave_the_range_to_the_collection(tmp_path: Path) -> None:
    assert_allclose(seen(tmp_path, dicom(STORED)), STORED / 4095, atol=1e-6)


def test_a_window_in_a_functional_group(tmp_path: Path) -> None:
    groups = item(FrameVOILUTSequence=item(WindowCenter=500.5, WindowWidth=1001))
    assert_allclose(
        seen(tmp_path, dicom(STORED, SharedFunctionalGroupsSequence=groups)),
        (STORED / 1000).clip(0, 1),
        atol=1e-6,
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
    with ends_the_job(r'pip install "\.\[dicom\]"'):
        decode(write_dicom(tmp_path / "a", dataset))


RAMP = np.arange(4096, dtype=np.uint16).reshape(64, 64)
ENTRIES = (np.arange(4096) // 16).astype(np.uint8)
TABLE_FORMS = {
    "numbers": ("US", ENTRIES.tolist()),
    "words": ("OW", ENTRIES.astype("<u2").tobytes()),
    "packed": ("OW", ENTRIES.tobytes()),
    "packed numbers": ("US", ENTRIES.view("<u2").tolist()),
}


@pytest.mark.parametrize("sequence", ["VOILUTSequence", "ModalityLUTSequence"])
@pytest.mark.parametrize("form", TABLE_FORMS)
@pytest.mark.parametrize("first", [0, -2048])
def test_a_long_table_of_eight_bits(tmp_path: Path, sequence: str, form: str, first: int) -> None:
    table = Dataset()
    table.add_new("LUTDescriptor", "US", [4096, first % 2**16, 8])
    table.add_new("LUTData", *TABLE_FORMS[form])
    dataset = dicom(RAMP.astype(np.int16) + first if first else RAMP, bits=12, **{sequence: [table]})
    assert_allclose(seen(tmp_path, dataset), RAMP // 16 / 255, atol=1e-6)


@pytest.mark.parametrize("form", ["packed", "words", "segmented"])
def test_a_long_palette_of_eight_bits(tmp_path: Path, form: str) -> None:
    dataset = dicom(RAMP, "PALETTE COLOR", 12)
    segments = bytes(code for level in range(256) for code in (0, 16, *[level] * 16))
    for colour in "Red", "Green", "Blue":
        dataset.add_new(f"{colour}PaletteColorLookupTableDescriptor", "US", [4096, 0, 8])
        if form == "segmented":
            dataset.add_new(f"Segmented{colour}PaletteColorLookupTableData", "OW", segments)
        else:
            dataset.add_new(f"{colour}PaletteColorLookupTableData", *TABLE_FORMS[form])
    picture = decode(write_dicom(tmp_path / "a", dataset))
    assert_array_equal(picture.values, np.dstack([RAMP // 16] * 3))
    assert picture.range == (0, 255)


@pytest.mark.parametrize("photometric", ["MONOCHROME2", "MONOCHROME1"])
@pytest.mark.parametrize(
    ("view", "expected"),
    [
        ({"WindowWidth": 800, "VOILUTFunction": "SIGMOID"}, 1 / (1 + np.exp(-4 * (RAMP - 2000.0) / 800))),
        ({"WindowWidth": 1}, RAMP >= 2000),
    ],
    ids=["sigmoid", "threshold"],
)
def test_windows_that_are_no_ramp(tmp_path: Path, photometric: str, view: dict, expected: np.ndarray) -> None:
    shown = seen(tmp_path, dicom(RAMP, photometric, 12, WindowCenter=2000, **view))
    assert_allclose(shown, expected if photometric[-1] == "2" else 1.0 - expected, atol=1e-5)


@pytest.mark.parametrize("values", [RAMP, RAMP.astype(np.int16) - 2048], ids=["unsigned", "signed"])
@pytest.mark.parametrize("high_bit", [13, 15])
def test_stored_bits_end_at_the_high_bit(tmp_path: Path, values: np.ndarray, high_bit: int) -> None:
    dataset = dicom(values << (high_bit - 11) | 1, BitsStored=12, HighBit=high_bit)
    assert_array_equal(decode(write_dicom(tmp_path / "a", dataset)).values[:, :, 0], values)


@pytest.mark.parametrize("white", [1023, 4095, 65535])
def test_monochrome1_of_sixteen_bits_equals_its_twin(tmp_path: Path, white: int) -> None:
    values = (RAMP / 4095 * white).astype(np.uint16)
    twin = decode(write_dicom(tmp_path / "twin", dicom(values)))
    picture = decode(write_dicom(tmp_path / "a", dicom(white - values, "MONOCHROME1")))
    assert_array_equal(picture.values, twin.values)
    assert picture.range == twin.range


def test_a_deflated_file_is_checked_before_it_is_inflated(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    for name, values in ("small", RAMP), ("large", np.zeros((8000, 10_000), np.uint8)):
        dataset = dicom(values)
        dataset.file_meta.TransferSyntaxUID = uid.DeflatedExplicitVRLittleEndian
        write_dicom(tmp_path / name, dataset)
    assert_array_equal(decode(str(tmp_path / "small")).values[:, :, 0], RAMP)
    assert decode(str(tmp_path / "large")).values.shape == (8000, 10_000, 1)
    monkeypatch.setattr(limits, "MAX_PIXELS", 10**6)
    tracemalloc.start()
    try:
        with pytest.raises(UnreadableImage, match="over the limit"):
            decode(str(tmp_path / "large"))
        assert tracemalloc.get_traced_memory()[1] < 50 * 10**6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(("stated", "patient"), [("P 17 ", "P 17"), ("Anonymous", ""), ("000", ""), ("", "")])
def test_the_patient_survives_the_frames(tmp_path: Path, stated: str, patient: str) -> None:
    dataset = dicom(np.zeros((4, 6), np.uint8), PatientID=stated)
    dataset.NumberOfFrames, dataset.Rows = 2, 2
    assert decode(write_dicom(tmp_path / "a.dcm", dataset), frames="mean").patient == patient
