import contextlib
import time

import pytest

from dpatch.errors import Cancelled, InputError, StoreError
from dpatch.runtime import jobs
from dpatch.runtime.runner import ThreadRunner
from dpatch.store import lock, manifest, status
from dpatch.store.files import Store
from dpatch.store.status import WRITER, Status
from dpatch.verbs import control


@pytest.fixture
def store(tmp_path):
    return Store.at(tmp_path / "store")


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


def test_a_writer_on_another_host_is_seen_without_its_lock(store, monkeypatch):
    def beat(_=None):
        status.report(store, Status(WRITER, "fit", ticket="far", host="another host"))

    job(store, "a")
    beat()
    with monkeypatch.context() as patch, pytest.raises(lock.Busy):
        patch.setattr(jobs, "time", type("Clock", (), {"monotonic": time.monotonic, "sleep": beat}))
        job(store, None, "add")
    monkeypatch.setattr(lock, "LEASE_SECONDS", 0.4)
    assert job(store, None, "add")


def test_a_silent_job_counts_as_stopped(store, monkeypatch):
    job(store, "a", then=MemoryError)
    status.report(store, Status(WRITER, "fit"))
    monkeypatch.setattr(lock, "LEASE_SECONDS", -1)
    assert [own.state for own in control.job_states(store)[1]] == ["stopped"]
