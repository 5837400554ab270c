import json

import numpy as np
import pytest

from dpatch.errors import StoreError
from dpatch.store import manifest
from dpatch.store.files import Store
from dpatch.store.segments import write_segment


@pytest.fixture
def store(tmp_path):
    store = Store.at(tmp_path / "store")
    manifest.begin(store, manifest.Root(store.version("zarr.json")), "model")
    return store


def root_of(store):
    return manifest.parse_root(store, store.version("zarr.json"))


def segment(store):
    return write_segment(store, "test", {"values": np.arange(3)})


def test_only_a_commit_finishes_a_store(store):
    with pytest.raises(StoreError, match="unfinished"):
        manifest.read_manifest(store)
    record = {"parts": [{"rows": segment(store)}]}
    manifest.commit(store, root_of(store), "model", record)
    assert manifest.read_manifest(store, "model") == record
    with pytest.raises(StoreError, match="of the kind 'model'"):
        manifest.read_manifest(store, "index")


def test_a_commit_replaces_only_the_root_that_it_read(store):
    stale = root_of(store)
    fenced = manifest.fence(store, stale)
    assert fenced.epoch == stale.epoch
    assert manifest.commit(store, stale, "model", {"key": "late"}) is None
    assert manifest.commit(store, fenced, "model", {"key": "a"}).epoch != stale.epoch
    assert manifest.read_manifest(store) == {"key": "a"}


def test_a_newer_format_is_refused(store):
    root = store.read_json("zarr.json")
    root["attributes"]["dpatch"] = {"format": 3, "laid out": "otherwise"}
    store.write("zarr.json", json.dumps(root).encode())
    with pytest.raises(StoreError, match="has format 3, and this dpatch reads up to 2; upgrade dpatch"):
        manifest.read_root(store)


def test_reading_a_mistyped_path_creates_nothing(tmp_path):
    with pytest.raises(StoreError, match="does not exist"):
        manifest.read_root(Store.at(tmp_path / "typo"))
    assert not list(tmp_path.iterdir())


def test_somebodys_files_are_not_written_over(tmp_path):
    (tmp_path / "thesis.tex").write_text("")
    for path in (tmp_path, tmp_path / "thesis.tex"):
        with pytest.raises(StoreError, match="choose"):
            manifest.refuse_foreign(Store.at(path))
