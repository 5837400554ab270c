"""Pixels by region: alignment, levels, arrays, memory."""

import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import dask.array as da
import numpy as np
import pytest
import tifffile
import xarray as xr
import zarr

from dpatch.errors import InputError, UnreadableImage
from dpatch.images.slides import array_slide, open_slide, regions, tiff_level, windows
from dpatch.images.slides.cache import TILES, Cache
from tests.slides import noise, read, whole, write_ome_zarr, write_pyramid


def by_area(array, box, shape):
    """Each pixel is repeated until the new ones are whole blocks."""
    x, y, width, height = box
    part = array[y : y + height, x : x + width].astype(float)
    part = part.repeat(shape[0], axis=0).reshape(shape[0], height, width, -1).mean(axis=1)
    return part.repeat(shape[1], axis=1).reshape(shape[0], shape[1], width, -1).mean(axis=2)


@pytest.mark.parametrize("in_blocks", [False, True])
@pytest.mark.parametrize("dtype", ["u1", "u2", "i2", "i4", "f4", "f8"])
def test_shrinking_gives_the_mean_over_each_pixel(dtype, in_blocks, tmp_path, monkeypatch):
    array = noise(90, 120, 2, dtype)
    tifffile.imwrite(tmp_path / "a.tif", array, tile=(16, 16), planarconfig="contig")
    if in_blocks:
        monkeypatch.setattr(regions, "_BLOCK_VALUES", 600)
    for shape in (72, 96), (36, 48), (24, 12), (63, 84), (7, 5), (1, 1):
        values = read(open_slide(str(tmp_path / "a.tif")), (5, 9, 96, 72), shape)
        assert values.dtype == dtype
        assert np.abs(values - by_area(array, (5, 9, 96, 72), shape)).max() < (1e-4 if "f" in dtype else 0.51)


@pytest.mark.parametrize("dtype", ["u1", "u2", "i2", "u4", "i8"])
def test_the_largest_value_does_not_wrap(dtype):
    top = np.iinfo(dtype).max
    for shape in (3, 3), (7, 11), (50, 50):
        values = read(array_slide(np.full((48, 48), top, dtype)), (0, 0, 48, 48), shape)
        assert values.min() >= top * (1 - 1e-12)


@pytest.mark.parametrize("write, name", [(write_pyramid, "a.tif"), (write_ome_zarr, "a.zarr")])
@pytest.mark.parametrize("side", [300, 128, 75, 64, 30, 20])
def test_every_level_lines_up(write, name, side, tmp_path):
    """Each pixel holds its own position, and no level is an exact half."""
    ramp = np.dstack(np.mgrid[:403, :611]).astype("f4") + 0.5
    values = read(open_slide(write(tmp_path / name, ramp, tile=64)), (431, 227, 150, 150), (side, side))
    centres = (np.arange(side) + 0.5) * 150 / side
    for error in values[:, :, 0] - 227 - centres[:, None], values[:, :, 1] - 431 - centres:
        assert abs(error.mean()) < 0.05
        assert np.abs(error).max() < 0.5


def test_the_coarsest_level_that_is_fine_enough_is_read(tmp_path):
    path = write_ome_zarr(tmp_path / "a.zarr", np.zeros((400, 400), "u1"), tile=100)
    for level in range(3):
        zarr.open_array(f"{path}/{level}")[:] = level
    levels = [
        read(open_slide(path), (0, 0, 400, 400), (side, side)).max() for side in (210, 203, 110, 100, 9)
    ]
    assert levels == [0, 1, 1, 2, 2]


def test_gaps_are_missing_and_do_not_darken_their_neighbours():
    array = np.full((8, 8), 5, "f4")
    array[:4, :4] = array[7, 7] = np.nan
    same, small = array_slide(array).pictures([[0, 0, 8, 8]] * 2, [[8, 8], [2, 2]])
    assert np.array_equal(same.missing, np.isnan(array)) and np.isfinite(same.values).all()
    assert small.missing.tolist() == [[True, False], [False, False]]
    assert np.allclose(small.values[~small.missing], 5)


@pytest.mark.parametrize("cache_bytes", [TILES.limit, 0])
def test_overlapping_boxes_decode_each_strip_once(cache_bytes, tmp_path, monkeypatch):
    tifffile.imwrite(tmp_path / "a.tif", array := noise(256, 256), rowsperstrip=16, compression="zlib")
    decoded, decode = [], tiff_level._Stored._decoded
    monkeypatch.setattr(tiff_level._Stored, "_decoded", lambda *own: decoded.append(own[1]) or decode(*own))
    monkeypatch.setattr(windows, "_BATCH_BYTES", 1)
    monkeypatch.setattr(windows, "TILES", Cache(cache_bytes))
    boxes = [(x, y, 64, 64) for y in range(0, 193, 24) for x in range(0, 193, 24)]
    pictures = open_slide(str(tmp_path / "a.tif")).pictures(boxes, [(64, 64)] * len(boxes))
    for (x, y, _, _), picture in zip(boxes, pictures, strict=True):
        assert np.array_equal(picture.values, array[y : y + 64, x : x + 64])
    assert len(decoded) == len(set(decoded)) == 16


@pytest.mark.parametrize("write, name", [(write_pyramid, "a.tif"), (write_ome_zarr, "a.zarr")])
def test_a_box_is_the_same_alone_in_company_and_in_threads(write, name, tmp_path):
    slide = open_slide(write(tmp_path / name, noise(300, 300), tile=64))
    random = np.random.default_rng(0)
    boxes, shapes = random.integers(1, 150, (24, 4)), random.integers(1, 90, (24, 2))
    with ThreadPoolExecutor(4) as pool:
        alone = list(pool.map(read, [slide] * 24, boxes, shapes))
    assert len(pickled := pickle.dumps(slide)) < 1000
    TILES.clear()
    for one, picture in zip(alone, pickle.loads(pickled).pictures(boxes, shapes), strict=True):
        assert np.array_equal(one, picture.values)


def test_an_overview_without_levels_needs_little_memory(monkeypatch):
    monkeypatch.setattr(regions, "_BLOCK_VALUES", 2**18)
    slide = array_slide(np.broadcast_to(np.uint8(7), (8000, 8000)))
    read(slide, (0, 0, 9, 9), (2, 2))  # imports
    tracemalloc.start()
    try:
        assert (read(slide, (0, 0, 8000, 8000), (90, 90)) == 7).all()
        assert tracemalloc.get_traced_memory()[1] < 8e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("wrap", [np.asarray, lambda array: da.from_array(array, chunks=(200, 200, 1))])
def test_around_carries_a_part_and_gives_the_same(wrap):
    slide = array_slide(wrap(array := noise(1600, 1600)))
    boxes, shapes = [(900, 850, 50, 60), (940, 900, 70, 70)], [(110, 90), (33, 33)]
    assert len(pickled := pickle.dumps(slide.around(boxes))) < array.nbytes / 10
    part = pickle.loads(pickled)
    assert part.size == slide.size
    for box, shape in zip(boxes, shapes, strict=True):
        assert np.array_equal(read(part.around([box]), box, shape), read(slide, box, shape))
    with pytest.raises(InputError, match="outside the part"):
        read(part, (0, 0, 9, 9))


def test_only_the_chunks_under_a_box_are_computed():
    computed = []

    def chunk(block, block_id):
        computed.append(block_id)
        return block + block_id[1]

    array = da.zeros((5120, 5120), chunks=512, dtype="u1").map_blocks(chunk, meta=np.empty((0, 0), "u1"))
    assert read(array_slide(array), (1023, 600, 2, 1)).ravel().tolist() == [1, 2]
    assert sorted(computed) == [(1, 1), (1, 2)]


def test_xarray_is_read_by_its_names(tmp_path):
    array = noise(40, 50, 3, "u2")
    named = xr.DataArray(array.T[None], dims=("t", "c", "x", "y"), coords={"c": ["DAPI", "CD3", "CD8"]})
    named.drop_vars("c").to_dataset(name="a").to_zarr(tmp_path / "a.zarr", consolidated=False)
    lazy = xr.open_zarr(tmp_path / "a.zarr", chunks=None, consolidated=False)["a"]
    for own in named, named.chunk(), lazy:
        assert np.array_equal(whole(array_slide(own), [2, 0]), array[:, :, [2, 0]])
    assert not lazy._in_memory
    assert (array_slide(named).channels, array_slide(named).is_rgb) == (("DAPI", "CD3", "CD8"), False)
    with pytest.raises(InputError, match="select or rename"):
        array_slide(xr.DataArray(array, dims=("y", "x", "z")))


def test_a_zarr_array_with_a_damaged_chunk(tmp_path):
    stored = zarr.create_array(tmp_path / "a", data=(array := noise(1024, 600)), chunks=(512, 512, 3))
    (tmp_path / "a/c/1/0/0").write_bytes(b"damaged")
    good, bad = array_slide(stored).pictures([(0, 0, 600, 9), (0, 600, 9, 9)], [(9, 600), (9, 9)])
    assert np.array_equal(good.values, array[:9]) and isinstance(bad, UnreadableImage)


def test_bits_and_foreign_bytes_become_plain_numbers():
    assert whole(array_slide(np.eye(2, dtype=bool))).ravel().tolist() == [255, 0, 0, 255]
    values = whole(array_slide(np.full((2, 2), 258, ">u2")))
    assert values.dtype == np.uint16 and (values == 258).all()


def test_what_cannot_be_asked_for():
    slide = array_slide(noise(20, 30))
    assert list(slide.pictures(np.empty((0, 4)), np.empty((0, 2)))) == []
    with pytest.raises(InputError, match="not inside the 30x20 pixels"):
        read(slide, (0, 0, 20, 30))
    with pytest.raises(InputError, match="channels 0 to 2"):
        whole(slide, [3])
    with pytest.raises(InputError, match="has the shape"):
        array_slide(np.zeros((2, 3, 4, 5)))
    with pytest.raises(InputError, match="complex"):
        array_slide(np.zeros((2, 3), complex))
