import os
from collections import Counter

import pytest

from dpatch.errors import StoreError
from dpatch.store import bucket
from dpatch.store.files import Store
from tests.clusters import s3_server


@pytest.fixture(scope="module")
def s3():
    with s3_server():
        Store.at("s3://files").system.mkdir("files")
        yield "s3://files"


@pytest.fixture(params=["disk", "s3"])
def store(request, tmp_path):
    parent = request.getfixturevalue("s3") + f"/{tmp_path.name}" if request.param == "s3" else tmp_path
    return Store.at(f"{parent}/run[1]")


def test_a_swap_needs_the_version_that_is_there(store):
    absent = store.version("file")
    first = store.swap("file", absent, b"1")
    assert store.swap("file", absent, b"2") is None
    second = store.swap("file", first, b"3")
    assert store.swap("file", first, b"4") is None and store.swap("file", first, None) is None
    assert store.version("file") == second and second.data == b"3"
    assert store.swap("file", second, None) == absent
    assert store.swap("file", second, b"5") is None
    assert store.names() == []


def test_listing_and_deleting_go_by_whole_names(store):
    neighbour = Store(f"{store.url}-export")
    neighbour.write("a/x", b"")
    for name in ("a/x", "a/y/z", "ab/x", "a.txt"):
        store.write(name, name.encode())
    assert store.files("a") == {"a/x": 3, "a/y/z": 5} and store.files("a.txt") == {"a.txt": 5}
    assert store.files("absent") == {} and store.size() == 17
    store.delete("a")
    assert store.names() == ["a.txt", "ab"]
    store.delete()
    assert not store.exists() and neighbour.files() == {"a/x": 0}


def test_many_segments_take_one_listing_and_bulk_deletes(s3, monkeypatch):
    from aiobotocore.client import AioBaseClient

    def counting(client, operation, arguments):
        calls[operation] += 1
        return send(client, operation, arguments | ({"MaxKeys": 50} if operation == "ListObjectsV2" else {}))

    store, names = Store.at(f"{s3}/large"), [f"shard.{number:016x}" for number in range(120)]
    for name in names:
        store.write(f"{name}/zarr.json", b"")
    calls, send = Counter(), AioBaseClient._make_api_call
    monkeypatch.setattr(AioBaseClient, "_make_api_call", counting)
    monkeypatch.setattr(bucket, "_KEYS_PER_DELETE", 60)
    store.delete_all(names[10:])
    assert calls == {"ListObjectsV2": 3, "DeleteObjects": 2}
    assert store.names() == names[:10]


def test_a_flush_syncs_every_file_and_folder_once(tmp_path, monkeypatch):
    store, synced = Store.at(tmp_path), []
    for number in range(40):
        store.write(f"{number}/array/chunk", b"")
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.append(os.fstat(descriptor).st_ino))
    store.flush(store.names())
    assert sorted(synced) == sorted(path.stat().st_ino for path in (tmp_path, *tmp_path.rglob("*")))


def test_other_storage_is_refused_in_one_line():
    with pytest.raises(StoreError, match="give a folder or an s3:// URL"):
        Store.at("memory://model").names()
