import contextlib
import shutil
from unittest import mock

import numpy as np
import pytest

from dpatch.errors import Cancelled, DpatchWarning, InputError, StoreError
from dpatch.runtime import jobs
from dpatch.runtime.runner import ThreadRunner
from dpatch.store import lock, manifest, status
from dpatch.store.files import Store
from dpatch.store.segments import Segment, write_segment
from dpatch.store.status import WRITER, Status
from dpatch.verbs import control
from tests.fixtures.make import FOLDER


@pytest.fixture
def store(tmp_path):
    return Store.at(tmp_path / "store")


def segment(store, rows=3):
    return write_segment(store, "test", {"values": np.arange(rows)})


def job(store, key, verb="fit", *, then=None, overwrite=False):
    """Does one step, then raises or commits. Returns whether the step had to be computed."""
    computed = []
    with (
        contextlib.suppress(*[then] if then else []),
        jobs.writing(store, "model", verb, ThreadRunner(), key, overwrite) as writer,
    ):
        writer.journal.once(verb, "key", lambda: computed.append(True))
        if then:
            raise then("on purpose")
        writer.commit({"key": key or verb})
    return bool(computed)


def test_another_key_needs_overwrite_and_leaves_the_old_until_it_is_done(store):
    job(store, "a", then=MemoryError)
    assert status.status_of(store, WRITER).message == "MemoryError: on purpose"
    with pytest.raises(StoreError, match="unfinished work .* --overwrite"):
        job(store, "b")
    assert not job(store, "a")
    job(store, "b", then=MemoryError, overwrite=True)
    assert manifest.read_manifest(store) == {"key": "a"}
    assert not job(store, "b", overwrite=True)
    assert store.names() == ["zarr.json"]


def test_a_refused_job_leaves_nothing(store):
    job(store, "a", then=InputError)
    assert not store.exists()


def test_a_refused_rerun_keeps_the_finished_work(store):
    job(store, "a", then=MemoryError)
    job(store, "a", then=InputError)
    assert not job(store, "a")


def test_neither_a_mistake_nor_a_repeated_fit_costs_an_interrupted_add_its_work(store):
    job(store, "a")
    job(store, None, "add", then=MemoryError)
    job(store, None, "remove", then=InputError)
    with jobs.writing(store, "model", "fit", ThreadRunner(), "a") as writer:
        writer.commit(writer.manifest)
    assert not job(store, None, "add")


def test_a_finished_job_that_is_repeated_clears_up(store):
    job(store, "a")
    store.write("work/key", b'"a"')
    store.write("stray.0123456789abcdef/zarr.json", b"")
    with jobs.writing(store, "model", "ingest", ThreadRunner(), "a"):
        pass
    assert store.names() == ["zarr.json"]


def test_a_cancelled_job_commits_nothing(store):
    with pytest.raises(Cancelled), jobs.writing(store, "model", "fit", ThreadRunner(), "a") as writer:
        status.ask_to_stop(store, status.status_of(store, WRITER))
        writer.commit({"key": "a"})
    assert control.job_states(store)[0] is False


def test_a_queued_job_keeps_others_out_until_it_is_cancelled(store):
    job(store, "a")
    status.report(store, Status(WRITER, "fit", "waiting", ticket="queued"))
    with pytest.raises(lock.Busy):
        job(store, None, "add")
    asked, left = control.cancel(store)
    assert (len(asked), left) == (1, [])
    assert job(store, None, "add")


def test_a_segment_that_went_to_another_disk_stops_the_commit(store, tmp_path):
    elsewhere = segment(Store.at(tmp_path / "a worker's disk"))
    with (
        pytest.raises(StoreError, match="share this storage"),
        jobs.writing(store, "model", "fit", ThreadRunner(), "a") as writer,
    ):
        writer.commit({"key": "a", "rows": elsewhere})
    assert manifest.read_root(store) == ("model", None)


def test_a_commit_spares_named_segments_and_the_users_files(store):
    with jobs.writing(store, "model", "fit", ThreadRunner(), "a") as writer:
        kept, _ = segment(store), segment(store)
        store.write("work/stage/0", b"")
        store.write("notes.txt", b"mine")
        writer.commit({"key": "a", "rows": kept})
    assert store.names() == ["notes.txt", kept["segment"], "zarr.json"]


def test_a_change_that_is_made_is_no_failure_though_the_sweep_fails(store, monkeypatch):
    job(store, "a")
    monkeypatch.setattr(Store, "delete_all", mock.Mock(side_effect=StoreError("cannot delete; run again")))
    with pytest.warns(DpatchWarning, match=r"the change is made.*\(cannot delete\)"):
        job(store, None, "add")
    assert manifest.read_manifest(store) == {"key": "add"}


def test_a_copy_has_new_names_and_reuses_what_is_whole(store, tmp_path):
    def save():
        with jobs.writing(store, "model", "save", ThreadRunner(), "a") as writer:
            writer.commit(writer.copy(source, record))
        return manifest.read_manifest(store)["rows"]

    source = Store.at(tmp_path / "source")
    record = {"key": "a", "rows": [segment(source, 3), segment(source, 4)]}
    first = save()
    assert set(source.names()).isdisjoint(store.names())
    store.delete(f"{first[1]['segment']}/values")
    second = save()
    assert second[0] == first[0] and second[1] != first[1]
    assert [Segment(store, ref)["values"].tolist() for ref in second] == [[0, 1, 2], [0, 1, 2, 3]]


def test_a_root_of_format_1_stays_until_a_commit_replaces_it(tmp_path):
    store = Store.at(shutil.copytree(FOLDER / "images.zarr", tmp_path / "store"))
    root, record = store.read("zarr.json"), manifest.read_manifest(store)
    with jobs.writing(store, "images", "ingest", ThreadRunner(), record["key"]):
        pass
    assert store.read("zarr.json") == root
    with jobs.writing(store, "images", "add", ThreadRunner()) as writer:
        writer.commit(record | {"key": "b"})
    assert manifest.read_manifest(store) == record | {"key": "b"}


def test_a_silent_job_counts_as_stopped(store, monkeypatch):
    job(store, "a", then=MemoryError)
    status.report(store, Status(WRITER, "fit"))
    monkeypatch.setattr(lock, "LEASE_SECONDS", -1)
    assert [own.state for own in control.job_states(store)[1]] == ["stopped"]
