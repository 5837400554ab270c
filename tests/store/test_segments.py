import numpy as np
import pytest
import xarray
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st

from dpatch.errors import StoreError
from dpatch.store.files import Store
from dpatch.store.segments import Segment, copy_segment, faults_of, write_segment

ARRAYS = {
    "rows": np.arange(300, dtype=np.float32).reshape(100, 3),
    "zeros": np.zeros(7, np.int64),
    "none": np.zeros((0, 4), np.uint8),
    "flag": np.array(True),
    "turned": np.arange(6, dtype=">i4").reshape(2, 3).T,
}


@pytest.fixture
def stored(tmp_path):
    store = Store.at(tmp_path / "store")
    return store, write_segment(store, "test", ARRAYS, {"word": "é"}, page_rows=8)


def test_dpatch_zarr_and_xarray_read_what_was_written(stored):
    store, ref = stored
    path = store.path(ref["segment"])
    readers = Segment(store, ref), zarr.open_group(path, mode="r"), xarray.open_zarr(path, consolidated=False)
    for reader in readers:
        for name, array in ARRAYS.items():
            np.testing.assert_array_equal(reader[name][...], array)
    assert readers[0].notes == {"word": "é"}


@settings(deadline=None, derandomize=True, max_examples=50)
@given(st.lists(st.tuples(st.integers(0, 100), st.integers(0, 100)).map(sorted), min_size=1, max_size=4))
def test_any_ranges_of_rows(tmp_path_factory, ranges):
    store = Store.at(tmp_path_factory.mktemp("ranges"))
    segment = Segment(store, write_segment(store, "test", {"rows": ARRAYS["rows"]}, page_rows=8))
    for (start, stop), part in zip(ranges, segment.ranges("rows", ranges), strict=True):
        np.testing.assert_array_equal(part, ARRAYS["rows"][start:stop])


def test_damage_fails_only_the_reads_that_touch_it(stored):
    store, ref = stored
    chunk = f"{ref['segment']}/rows/c.0.0"
    store.write(chunk, store.read(chunk)[:-1] + b"\xff")
    np.testing.assert_array_equal(Segment(store, ref).rows("rows", 0, 96), ARRAYS["rows"][:96])
    with pytest.raises(StoreError, match=f"{chunk} is damaged"):
        Segment(store, ref).rows("rows", 96, 97)


@pytest.mark.parametrize("content", [None, b"", bytes(55), bytes(57)])
def test_a_chunk_of_zeros_must_be_there_whole(stored, content):
    store, ref = stored
    chunk = f"{ref['segment']}/zeros/c.0"
    store.delete(chunk) if content is None else store.write(chunk, content)
    (fault,) = faults_of(store, ref)
    assert chunk in fault


def test_a_damaged_segment_is_not_copied_in_silence(stored, tmp_path):
    store, ref = stored
    store.write(f"{ref['segment']}/rows/c.0.0", b"")
    with pytest.raises(StoreError, match=f"{store}/.* is damaged"):
        copy_segment(store, Store.at(tmp_path / "copy"), ref)


def test_a_name_cannot_lead_out_of_the_store(stored):
    store, ref = stored
    with pytest.raises(StoreError, match="never writes"):
        Segment(store, ref | {"segment": f"../store/{ref['segment']}"})
