import tracemalloc

import dask.array
import numpy as np
import pytest
import xarray
import zarr

from dpatch.data.given import open_source
from dpatch.data.regions import shown_images
from dpatch.errors import InputError
from dpatch.features.points import MOST_IMAGES

STACK = np.random.default_rng(0).integers(0, 256, (5, 6, 7, 3)).astype(np.uint8)


def values_of(source):
    return np.stack([picture.values for picture in source.part(np.arange(len(source))).pictures("refuse")])


@pytest.mark.parametrize("form", [np.asarray, list, np.ndarray.tolist, xarray.DataArray])
@pytest.mark.parametrize("shape", [(16, 16, 1), (16, 16, 2), (16, 16, 3), (8, 8, 4), (4, 4, 1), (40, 30, 3)])
def test_one_image_is_not_taken_for_its_rows(shape, form):
    image = np.zeros(shape, np.uint8)
    with pytest.raises(InputError, match=r"one \w+ image.*into a list"):
        open_source(form(image))
    assert len(open_source([image])) == 1 and len(open_source(image[..., None])) == shape[0]


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("names", [("image", "y", "x", "channel"), ("scene", "lat", "lon", "Band")])
def test_dimensions_go_by_their_names(names, seed):
    array = xarray.DataArray(STACK, {"label": (names[0], list("abcde"))}, names)
    array = array.transpose(*np.random.default_rng(seed).permutation(names))
    for given in (array, array.chunk(2), array.to_dataset(name="scans")):
        source = open_source(given)
        assert np.array_equal(values_of(source), STACK) and source.labels == list("abcde")
    assert np.array_equal(values_of(open_source(array.isel({names[3]: 0}))), STACK[..., :1])
    first = array.isel({names[0]: 0})
    for source in (open_source(first), open_source([first]), shown_images(first)[0]):
        assert np.array_equal(values_of(source), STACK[:1])


@pytest.mark.parametrize("names", [("time", "sample", "y", "x"), ("image", "x", "col", "c")])
def test_two_dimensions_for_one_axis_are_refused(names):
    with pytest.raises(InputError, match="both stand for"):
        open_source(xarray.DataArray(STACK, dims=names))


def test_the_key_of_a_dask_array_follows_its_values(tmp_path):
    stored = zarr.create_array(tmp_path / "a.zarr", data=STACK, chunks=(2, 6, 7, 3))

    def key():
        return open_source(dask.array.from_zarr(str(tmp_path / "a.zarr"))).key

    before = key()
    assert key() == before
    stored[4, 0, 0, 0] = 255 - STACK[4, 0, 0, 0]
    assert key() != before


@pytest.mark.parametrize("form", [np.asarray, xarray.DataArray, lambda stack: range(len(stack))])
def test_too_many_images_are_refused_before_memory_is_spent(form):
    given = form(np.broadcast_to(np.uint8(0), (MOST_IMAGES + 1, 8, 8)))
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match="split the collection"):
            open_source(given)
        assert tracemalloc.get_traced_memory()[1] < 2**22
    finally:
        tracemalloc.stop()
