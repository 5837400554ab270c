import os
import struct
import subprocess
import sys
import zlib
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal
from PIL import Image, ImageOps

from dpatch.errors import InputError, UnreadableImage
from dpatch.images import decode, from_array, limits
from tests.images.samples import PNG, as_seen, dicom, encoded, noise, write, write_dicom

GREY, RGB = noise(40, 36), noise(40, 36, 3)


def deep(values: np.ndarray) -> np.ndarray:
    return values.astype(np.uint16) * 257


def opaque(values: np.ndarray) -> np.ndarray:
    return np.dstack([values, np.full_like(GREY, 255)])


def pnm(values: np.ndarray, maximum: int) -> bytes:
    header = f"P{6 if values.ndim == 3 else 5}\n# remark\n{values.shape[1]} {len(values)}\n{maximum}\n"
    return header.encode() + values.astype(">u2" if maximum > 255 else "u1").tobytes()


def tiff(path: Path, values: np.ndarray, **options: Any) -> None:
    tifffile.imwrite(path, values, photometric="rgb" if values.ndim == 3 else "minisblack", **options)


LOSSLESS = {
    "png": lambda path, v: write(path, encoded(v)),
    "png 16": lambda path, v: write(path, imagecodecs.png_encode(deep(v))),
    "png alpha": lambda path, v: write(path, encoded(opaque(v))),
    "png alpha 16": lambda path, v: write(path, imagecodecs.png_encode(deep(opaque(v)))),
    "bmp": lambda path, v: write(path, encoded(v, "BMP")),
    "webp": lambda path, v: write(path, encoded(v, "WEBP", lossless=True)),
    "pnm": lambda path, v: write(path, encoded(v, "PPM")),
    "pnm 16": lambda path, v: write(path, pnm(deep(v), 65535)),
    "pnm 1020": lambda path, v: write(path, pnm(v.astype(int) * 4, 1020)),
    "tiff lzw": lambda path, v: write(path, encoded(v, "TIFF", compression="tiff_lzw")),
    "tiff tiled": lambda path, v: tiff(path, v, tile=(16, 16), compression="zlib"),
    "tiff big-endian": lambda path, v: tiff(path, deep(v), byteorder=">", bigtiff=True),
    "tiff float": lambda path, v: tiff(path, v / np.float32(255), predictor=3, compression="zlib"),
    "tiff float 255": lambda path, v: tiff(path, v.astype(float)),
    "dicom": lambda path, v: write_dicom(path, dicom(v, "RGB" if v.ndim == 3 else "MONOCHROME2")),
    "dicom 16": lambda path, v: write_dicom(path, dicom(deep(v), "RGB" if v.ndim == 3 else "MONOCHROME2")),
}
LOSSLESS_GREY = {
    "gif": lambda path: write(path, encoded(GREY, "GIF")),
    "palette png": lambda path: Image.fromarray(GREY).convert("P").save(path, "PNG"),
    "palette tiff": lambda path: Image.fromarray(GREY).convert("P").save(path, "TIFF"),
    "rgb": lambda path: write(path, encoded(np.dstack([GREY] * 3))),
    "plain pgm": lambda path: write(path, f"P2 36 40 255\n{' '.join(map(str, GREY.flat))}\n".encode()),
    "min-is-white": lambda path: tifffile.imwrite(path, 255 - GREY, photometric="miniswhite"),
    "min-is-white 16": lambda path: tifffile.imwrite(path, deep(255 - GREY), photometric="miniswhite"),
    "monochrome1": lambda path: write_dicom(path, dicom(255 - GREY, "MONOCHROME1")),
}


@pytest.mark.parametrize("values", [GREY, RGB], ids=["grey", "rgb"])
@pytest.mark.parametrize("form", LOSSLESS)
def test_lossless_forms_give_the_same_bits(tmp_path: Path, form: str, values: np.ndarray) -> None:
    LOSSLESS[form](tmp_path / "misnamed.jpg", values)
    picture = decode(str(tmp_path / "misnamed.jpg"))
    for shape, colour in [((40, 36), True), ((17, 23), True), ((17, 50), False)]:
        assert_array_equal(as_seen(picture, shape, colour), as_seen(from_array(values), shape, colour))


@pytest.mark.parametrize("form", LOSSLESS_GREY)
def test_other_forms_of_grey_give_the_same_bits(tmp_path: Path, form: str) -> None:
    LOSSLESS_GREY[form](tmp_path / "image")
    assert_array_equal(
        as_seen(decode(str(tmp_path / "image")), (17, 23)), as_seen(from_array(GREY), (17, 23))
    )


@pytest.mark.parametrize(
    ("mode", "format", "options"),
    [
        ("RGB", "JPEG", {"quality": 95, "progressive": True}),
        ("CMYK", "JPEG", {"quality": 95}),
        ("RGB", "WEBP", {"quality": 95}),
        ("RGB", "AVIF", {"quality": 95}),
        ("RGB", "MPO", {"quality": 95, "save_all": True, "append_images": [Image.new("RGB", (8, 8))]}),
        ("CMYK", "TIFF", {}),
        ("YCbCr", "TIFF", {"compression": "jpeg", "quality": 95}),
        ("RGB", "TIFF", {"compression": "jpeg", "quality": 95}),
    ],
)
def test_lossy_forms_give_nearly_the_same_pixels(
    tmp_path: Path, mode: str, format: str, options: Any
) -> None:
    smooth = Image.fromarray(noise(3, 3, 3)).resize((64, 48), Image.Resampling.BILINEAR)
    smooth.convert(mode).save(tmp_path / "image", format, **options)
    assert np.abs(decode(str(tmp_path / "image")).values - np.asarray(smooth, float)).mean() < 3


@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF", "WEBP"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientation(tmp_path: Path, format: str, orientation: int) -> None:
    exif = Image.Exif()
    exif[274] = orientation
    plain = Image.fromarray(decode(write(tmp_path / "plain", encoded(RGB, format))).values)
    plain.getexif()[274] = orientation
    turned = decode(write(tmp_path / "turned", encoded(RGB, format, exif=exif)))
    assert_array_equal(turned.values, ImageOps.exif_transpose(plain))


def test_depth_and_stated_range_are_kept(tmp_path: Path) -> None:
    values = RGB.astype(np.uint16) * 16 + 7
    png = decode(write(tmp_path / "a.png", imagecodecs.png_encode(values)))
    ppm = decode(write(tmp_path / "a.ppm", pnm(values, 4095)))
    tifffile.imwrite(
        tmp_path / "a.tif", values.transpose(2, 0, 1), photometric="rgb", planarconfig="separate"
    )
    for picture, stated in [(png, None), (ppm, (0, 4095)), (decode(str(tmp_path / "a.tif")), None)]:
        assert_array_equal(picture.values, values)
        assert (picture.kind, picture.range) == ("uint16", stated)


def test_twelve_bit_tiff_states_its_range(tmp_path: Path) -> None:
    path = tmp_path / "a.tif"
    tifffile.imwrite(path, np.array([[0xAB, 0xCF, 0xFF]], np.uint8))
    with tifffile.TiffFile(path, mode="r+") as file:
        file.pages.first.tags["ImageWidth"].overwrite(2)
        file.pages.first.tags["BitsPerSample"].overwrite(12)
    picture = decode(str(path))
    assert (picture.values.ravel().tolist(), picture.range) == ([0xABC, 0xFFF], (0, 4095))


@pytest.mark.parametrize("format", ["PNG", "TIFF", "BMP", "PPM"])
def test_one_bit(tmp_path: Path, format: str) -> None:
    assert_array_equal(as_seen(decode(write(tmp_path / "a", encoded(GREY > 99, format))))[:, :, 0], GREY > 99)


def test_transparency_lies_over_white(tmp_path: Path) -> None:
    ink = np.dstack([np.zeros_like(RGB), GREY])
    for picture in (
        decode(write(tmp_path / "a.png", encoded(ink))),
        from_array(ink / 255),
        from_array(deep(ink)),
    ):
        np.testing.assert_allclose(as_seen(picture)[:, :, 0], 1 - GREY / 255, atol=1e-6)
    for values in GREY, deep(GREY):
        keyed = decode(write(tmp_path / "b.png", encoded(values, transparency=0)))
        assert_array_equal(as_seen(keyed), as_seen(from_array(np.where(GREY == 0, 255, GREY))))


@pytest.mark.parametrize("ink", [255, 240])
def test_white_ink_lies_over_black(tmp_path: Path, ink: int) -> None:
    picture = decode(write(tmp_path / "a.png", encoded(np.dstack([np.full_like(RGB, ink), GREY]))))
    assert_array_equal(picture.values[:, :, 0], np.rint(GREY / 255 * ink))


@pytest.mark.parametrize("form", ["TIFF", "GIF", "PNG", "dicom", "samples", "array"])
def test_frames_need_a_rule(tmp_path: Path, form: str) -> None:
    stack, path = noise(5, 9, 8), tmp_path / "stack"
    if form == "dicom":
        write_dicom(path, dicom(stack))
    elif form == "samples":
        tifffile.imwrite(path, stack, photometric="minisblack", planarconfig="separate")
    elif form != "array":
        write(
            path, encoded(stack[0], form, save_all=True, append_images=list(map(Image.fromarray, stack[1:])))
        )

    def read(rule: str) -> np.ndarray:
        picture = (
            from_array(np.dstack(list(stack)), frames=rule)
            if form == "array"
            else decode(str(path), frames=rule)
        )
        return picture.values[:, :, 0]

    if form in ("samples", "array"):  # which are channels, and all stay
        assert_array_equal(read("refuse"), stack[0])
    else:
        with pytest.raises(UnreadableImage, match="has 5 .*--frames"):
            read("refuse")
    assert_array_equal(read("first"), stack[0])
    assert_array_equal(read("middle"), stack[2])
    assert_array_equal(read("max"), stack.max(axis=0))
    assert_array_equal(read("mean"), np.rint(stack.mean(axis=0)))
    with pytest.raises(InputError, match="use one of"):
        read("last")


def test_a_thumbnail_is_not_a_page(tmp_path: Path) -> None:
    with tifffile.TiffWriter(tmp_path / "a.tif") as file:
        file.write(RGB[::4, ::4], subfiletype=1)
        file.write(RGB)
    assert_array_equal(decode(str(tmp_path / "a.tif")).values, RGB)


@pytest.mark.parametrize("form", LOSSLESS)
def test_truncated_files_are_refused(tmp_path: Path, form: str) -> None:
    path = tmp_path / "a"
    LOSSLESS[form](path, RGB)
    data = path.read_bytes()
    for size in 0, 3, 20, 140, len(data) // 2:
        with pytest.raises(UnreadableImage) as caught:
            decode(write(path, data[:size]))
        assert "\n" not in str(caught.value)


def test_what_is_no_image_is_refused_with_its_cause(tmp_path: Path) -> None:
    os.mkfifo(tmp_path / "pipe.png")
    tifffile.imwrite(tmp_path / "nan.tif", np.array([[np.inf, np.nan]], np.float32))
    write(tmp_path / "page.jpg", b"<html>Not found</html>")
    write(tmp_path / "cut.jpg", encoded(RGB, "JPEG")[:-300])
    causes = {
        "pipe.png": "not a regular file",
        "nan.tif": "NaN",
        "page.jpg": "not a JPEG",
        "cut.jpg": "truncated",
        "gone.png": "no such file",
        "": "folder",
    }
    for name, cause in causes.items():
        with pytest.raises(UnreadableImage, match=cause):
            decode(str(tmp_path / name))


def test_the_pixel_limit_is_checked_from_the_header(tmp_path: Path) -> None:
    header = b"IHDR" + struct.pack(">II", 60_000, 60_000) + PNG[24:29]
    write(tmp_path / "a.png", PNG[:12] + header + struct.pack(">I", zlib.crc32(header)) + PNG[33:])
    write(tmp_path / "a.pgm", b"P5 60000 60000 4095 ")
    write_dicom(tmp_path / "a.dcm", dicom(GREY, Rows=60_000, Columns=60_000))
    tifffile.imwrite(tmp_path / "a.tif", GREY)
    with tifffile.TiffFile(tmp_path / "a.tif", mode="r+") as file:
        for name in "ImageWidth", "ImageLength":
            file.pages.first.tags[name].overwrite(60_000)
    for path in tmp_path.iterdir():
        with pytest.raises(UnreadableImage, match="60000x60000 pixels is over the limit"):
            decode(str(path))


def test_strips_do_not_change_the_result(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    path = write(tmp_path / "a.png", encoded(noise(40, 36, 4)))
    whole = as_seen(decode(path), (11, 13), True)
    monkeypatch.setattr(limits, "STRIP_PIXELS", 250)
    assert_array_equal(as_seen(decode(path), (11, 13), True), whole)


@pytest.mark.parametrize("dtype", ["u1", ">u2", "i2", "i4", "i8", "u8", "f2", "f4", "f8"])
def test_arrays_of_any_type(dtype: str) -> None:
    assert_array_equal(as_seen(from_array(RGB.astype(dtype)), (9, 9)), as_seen(from_array(RGB), (9, 9)))


def test_pil_images_and_lists() -> None:
    for image in Image.fromarray(GREY), Image.fromarray(GREY).convert("P"), GREY.tolist():
        assert_array_equal(as_seen(from_array(image)), as_seen(from_array(GREY)))


@pytest.mark.parametrize(
    ("array", "cause"),
    [
        (np.zeros(5), "shape"),
        (np.zeros((0, 5)), "shape"),
        (np.zeros((3, 8, 8)), "last axis"),
        (np.zeros((2, 2), complex), "complex"),
        (np.full((2, 2), np.inf), "infinite"),
        ([[1, 2], [3]], "not an image"),
    ],
)
def test_arrays_that_are_no_image(array: Any, cause: str) -> None:
    with pytest.raises(UnreadableImage, match=cause):
        from_array(array)


def test_a_png_imports_no_heavy_decoder(tmp_path: Path) -> None:
    script = (
        "import sys; from dpatch.images import decode; decode(sys.argv[1]);"
        "assert not {'tifffile', 'imagecodecs', 'pydicom', 'nibabel', 'pi_heif'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script, write(tmp_path / "a.png")], check=True)
