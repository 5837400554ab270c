"""What each format states, what is left to the decoder of whole images, and damage."""

import asyncio
import json
import os
import shutil
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import tifffile
import zarr
from PIL import Image

from dpatch.errors import UnreadableImage
from dpatch.images.failures import ReadFailure
from dpatch.images.slides import is_ome_zarr, may_be_slide, open_slide
from tests.slides import halved, noise, read, whole, write_ome_tiff, write_ome_zarr, write_pyramid, write_svs

RGB = noise(150, 211)
WRITERS = {
    "a.tif": write_pyramid,
    "a.svs": write_svs,
    "a.ome.tif": write_ome_tiff,
    "4.zarr": partial(write_ome_zarr, version="0.4"),
    "5.zarr": write_ome_zarr,
    "shards.zarr": partial(write_ome_zarr, chunks=(2, 32, 32), shards=(2, 64, 128)),
}


def tiff(folder, array, **options):
    tifffile.imwrite(folder / "b.tif", array, **options)
    return str(folder / "b.tif")


@pytest.mark.parametrize("name", WRITERS)
def test_each_format_gives_its_pixels_and_scale(name, tmp_path):
    slide = open_slide(WRITERS[name](tmp_path / name, RGB, mpp=0.25))
    assert (slide.size, slide.mpp, slide.channels) == ((150, 211), 0.25, ("red", "green", "blue"))
    assert slide.is_rgb and slide.is_scan == ("tif" not in name)
    assert may_be_slide(slide.path) and is_ome_zarr(slide.path) == ("zarr" in name)
    assert np.array_equal(whole(slide), RGB)
    assert np.array_equal(whole(slide, [2, 0, 2]), RGB[:, :, [2, 0, 2]])
    assert np.array_equal(read(slide, (0, 0, 210, 150), (75, 105)), halved(RGB))
    assert open_slide(WRITERS[name](tmp_path / f"no-{name}", RGB)).mpp is None


@pytest.mark.parametrize("name", ["a.ome.tif", "4.zarr", "5.zarr"])
def test_named_channels(name, tmp_path):
    names, array = ("DAPI", "CD3", "CD8", "Ki67", "PanCK"), noise(140, 90, 5, "u2")
    slide = open_slide(WRITERS[name](tmp_path / name, array, names=names))
    assert slide.channels == names and not slide.is_rgb
    assert np.array_equal(whole(slide), array)
    assert next(slide.pictures([(0, 0, 1, 1)], [(1, 1)])).range is None


def test_qptiff(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.qptiff") as file:
        options = {"software": "PerkinElmer-QPI", "metadata": None, "resolution": (2e4, 2e4)}
        for channel, name in enumerate(["DAPI", "FITC"]):
            text = f"<PerkinElmer-QPI-ImageDescription><Name>{name}</Name></PerkinElmer-QPI-ImageDescription>"
            file.write(RGB[:, :, channel], description=text, resolutionunit="centimeter", **options)
        file.write(RGB[::4, ::4], **options)
    slide = open_slide(str(tmp_path / "a.qptiff"))
    assert (slide.channels, slide.mpp, slide.is_scan) == (("DAPI", "FITC"), 0.5, True)
    assert np.array_equal(whole(slide), RGB[:, :, :2])


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"byteorder": ">", "rowsperstrip": 7},
        {"compression": "lzw", "predictor": True, "rowsperstrip": 7},
        {"bigtiff": True, "tile": (32, 48)},
        {"planarconfig": "separate", "rowsperstrip": 40},
        {"planarconfig": "separate", "tile": (32, 32), "compression": "zstd"},
    ],
)
def test_layouts_of_tiff(options, tmp_path):
    array = noise(150, 4200, 3, "u2")
    stored = np.moveaxis(array, 2, 0) if "planarconfig" in options else array
    slide = open_slide(tiff(tmp_path, stored, photometric="rgb", **options))
    assert np.array_equal(read(slide, (4001, 13, 199, 137)), array[13:, 4001:])


def test_a_large_pyramid_is_a_scan_and_twelve_bits_state_their_range(tmp_path):
    assert open_slide(write_pyramid(tmp_path / "a.tif", noise(40, 2049), tile=1024)).is_scan
    slide = open_slide(tiff(tmp_path, noise(16, 2064, 1, "u2")[:, :, 0], bitspersample=12))
    assert not slide.is_scan and next(slide.pictures([(0, 0, 4, 4)], [(2, 2)])).range == (0, 4095)


@pytest.mark.parametrize("dpi", [1, 72, 96, 300, 600])
def test_a_printer_s_resolution_is_no_scale(dpi, tmp_path):
    assert open_slide(tiff(tmp_path, RGB, resolution=(dpi, dpi), resolutionunit="inch")).mpp is None


def test_imagej_states_its_unit(tmp_path):
    assert (
        open_slide(tiff(tmp_path, RGB, imagej=True, resolution=(4, 4), metadata={"unit": "um"})).mpp == 0.25
    )


@pytest.mark.parametrize(
    "array, options",
    [
        (noise(5, 20, 30), {}),
        (noise(5, 20, 30), {"metadata": None}),
        (noise(5, 20, 30), {"ome": True, "metadata": {"axes": "ZYX"}}),
        (noise(20, 30, 4), {"photometric": "rgb"}),
        (RGB[:, :, 0], {"photometric": "miniswhite"}),
        (RGB[:, :, 0], {"colormap": np.zeros((3, 256), "u2")}),
        (RGB, {"extratags": [(274, "H", 1, 6)]}),
        (RGB, {"extratags": [(42113, "s", 0, "0")]}),
    ],
)
def test_tiffs_for_the_other_decoder(array, options, tmp_path):
    assert open_slide(tiff(tmp_path, array, **options)) is None


def test_what_is_no_slide(tmp_path):
    Image.fromarray(RGB).save(tmp_path / "a.tif", "PNG")
    zarr.create_array(tmp_path / "plain.zarr", data=RGB)
    for path in tmp_path / "a.tif", tmp_path / "plain.zarr", tmp_path, "zip://a.tif::file:///all.zip":
        assert open_slide(str(path)) is None and not is_ome_zarr(str(path))
    assert not any(map(may_be_slide, ["a.png", "zip://a.tif::file:///all.zip"]))
    assert all(map(may_be_slide, ["a.NDPI", "s3://bucket/a.ome.zarr/"]))


def describe(path, change):
    attributes = json.loads((file := Path(path, ".zattrs")).read_text())
    change(attributes["multiscales"][0])
    file.write_text(json.dumps(attributes))


def test_the_image_in_a_container(tmp_path):
    root = tmp_path / "a.zarr"
    for number, name in enumerate(["label image", "", "macro image"]):
        write_ome_zarr(root / str(number), RGB[::-1] if name else RGB, version="0.4")
        describe(root / str(number), lambda image, name=name: image.update(name=name))
    (root / ".zattrs").write_text('{"bioformats2raw.layout": 3}')
    assert is_ome_zarr(str(root)) and np.array_equal(whole(open_slide(str(root))), RGB)
    write_ome_zarr(root / "3", RGB, version="0.4")
    with pytest.raises(UnreadableImage, match="holds 2 images"):
        open_slide(str(root))


def test_a_level_s_size_counts_over_a_wrong_scale(tmp_path):
    path = write_ome_zarr(tmp_path / "a.zarr", RGB, version="0.4", tile=64)
    describe(
        path,
        lambda image: image.update(datasets=[image["datasets"][0], image["datasets"][1] | {"path": "2"}]),
    )
    assert np.array_equal(read(open_slide(path), (0, 0, 208, 148), (37, 52)), halved(halved(RGB)))


def test_frames_of_a_scan(tmp_path):
    planes = noise(16, 2100, 5)
    path = write_ome_zarr(tmp_path / "a.zarr", planes, version="0.4", tile=2048)
    describe(path, lambda image: image["axes"][0].update(name="z", type="space"))
    with tifffile.TiffWriter(tmp_path / "a.ome.tif") as file:
        file.write(np.moveaxis(planes, 2, 0), subifds=1, metadata={"axes": "ZYX"})
        file.write(np.moveaxis(halved(planes), 2, 0), subfiletype=1)
    for own in path, str(tmp_path / "a.ome.tif"):
        assert np.array_equal(whole(open_slide(own, "first")), planes[:, :, :1])
        assert np.array_equal(
            read(open_slide(own, "middle"), (0, 0, 2100, 16), (8, 1050)), halved(planes)[:, :, 2:3]
        )
        for rule in "refuse", "max":
            with pytest.raises(UnreadableImage, match="has 5 frames.*first or middle"):
                open_slide(own, rule)


def assert_only_the_first_tile_is_damaged(slide):
    bad, also_bad, good = slide.pictures([(0, 0, 9, 9), (120, 0, 20, 9), (128, 0, 9, 9)], [(9, 9)] * 3)
    assert isinstance(bad, UnreadableImage) and "damaged" in str(also_bad)
    assert np.array_equal(good.values, RGB[:9, 128:137])


def test_damaged_tiff(tmp_path):
    path = Path(write_pyramid(tmp_path / "a.tif", RGB))
    data = path.read_bytes()
    path.write_bytes(data[:5000] + bytes(100) + data[5100:])
    assert_only_the_first_tile_is_damaged(open_slide(str(path)))
    for length in 6, 100, 30_000:
        path.write_bytes(data[:length])
        with pytest.raises(UnreadableImage, match="damaged"):
            open_slide(str(path))


def test_a_tile_that_was_never_written(tmp_path):
    tiles = iter([np.ones((16, 16), "u1"), None])
    slide = open_slide(tiff(tmp_path, tiles, shape=(16, 32), dtype="u1", tile=(16, 16), compression="zlib"))
    assert read(slide, (15, 0, 2, 1)).ravel().tolist() == [1, 0]


def test_damaged_zarr(tmp_path):
    slide = open_slide(write_ome_zarr(tmp_path / "a.zarr", RGB, fill_value=9))
    for content in b"damaged", b"":
        (tmp_path / "a.zarr/0/c/1/0/0").write_bytes(content)
        assert_only_the_first_tile_is_damaged(slide)
    (tmp_path / "a.zarr/0/c/1/0/0").unlink()
    assert read(slide, (0, 0, 1, 1)).ravel().tolist() == [RGB[0, 0, 0], 9, RGB[0, 0, 2]]
    (tmp_path / "a.zarr/0/zarr.json").write_text("{")
    with pytest.raises(UnreadableImage, match="damaged OME-Zarr"):
        open_slide(slide.path)


@pytest.mark.parametrize("name", ["a.tif", "5.zarr"])
def test_a_changed_file_is_not_served_stale(name, tmp_path):
    old = open_slide(path := WRITERS[name](tmp_path / name, RGB))
    whole(old)
    WRITERS[name](path, RGB[::-1])
    os.utime(f"{path}/zarr.json" if "zarr" in name else path, (1, 1))
    new = open_slide(path)
    assert new.stamp != old.stamp and np.array_equal(whole(new), RGB[::-1])
    with pytest.raises(ReadFailure, match="has changed"):
        whole(old)
    (shutil.rmtree if "zarr" in name else os.remove)(path)
    with pytest.raises(UnreadableImage, match="no such file"):
        whole(new)


def test_zarr_inside_an_event_loop(tmp_path):
    async def as_in_a_notebook(path):
        return whole(open_slide(path))

    assert np.array_equal(asyncio.run(as_in_a_notebook(write_ome_zarr(tmp_path / "a.zarr", RGB))), RGB)


def test_other_scanners_go_through_openslide(tmp_path):
    pytest.importorskip("openslide")
    array = noise(600, 640)
    path = Path(write_svs(tmp_path / "a.svslide", array, mpp=0.5))  # it goes by the content
    slide = open_slide(str(path))
    assert (slide.size, slide.mpp, slide.is_scan) == ((600, 640), 0.5, True)
    assert np.array_equal(whole(slide), array)
    assert np.array_equal(read(slide, (0, 0, 640, 600), (300, 320)), halved(array))
    data = path.read_bytes()
    (tmp_path / "b.svslide").write_bytes(data[:60_000] + bytes(100) + data[60_100:])
    bad, good = open_slide(str(tmp_path / "b.svslide")).pictures(
        [(128, 0, 9, 9), (600, 0, 9, 9)], [(9, 9)] * 2
    )
    assert isinstance(bad, UnreadableImage) and np.array_equal(good.values, array[:9, 600:609])


def test_the_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "openslide", None)
    (tmp_path / "a.mrxs").write_bytes(b"\xff\xd8\xff")
    with pytest.raises(UnreadableImage, match=r"\.\[slides\]"):
        open_slide(str(tmp_path / "a.mrxs"))


@pytest.mark.parametrize("compression", [7, 33003, 33005])
def test_aperio_s_codecs_agree_with_openslide(compression, tmp_path):
    openslide = pytest.importorskip("openslide")
    options = {"compressionargs": {"codecformat": "j2k", "mct": False}} if compression > 7 else {}
    path = tiff(
        tmp_path, RGB, tile=(64, 64), compression=compression, description="Aperio ", metadata=None, **options
    )
    with openslide.OpenSlide(path) as other:
        expected = np.asarray(other.read_region((0, 0), 0, (211, 150)))[:, :, :3]
    assert np.abs(whole(open_slide(path)).astype(int) - expected).max() <= 2
