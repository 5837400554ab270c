"""One writer stalls at each of its writes and deletes in turn, and another takes the store over meanwhile."""

import contextlib
import itertools
import random
from functools import partial
from unittest import mock

import dask.config
import numpy as np
import pytest

from dpatch import overlapping
from dpatch.errors import InputError, StoreError
from dpatch.runtime.jobs import writing
from dpatch.runtime.runner import ThreadRunner
from dpatch.store import lock, status
from dpatch.store.files import Store
from dpatch.store.manifest import read_manifest
from dpatch.store.segments import faults_of, refs_in, write_segment
from tests.clusters import s3_server
from tests.stalls import Stall, disk_writes, s3_writes

# When the stalled request lands: once the other writer is done, just before its commit, or both now and after.
LANDINGS = ("after", "between", "resent")


def segment(store):
    return write_segment(store, "test", {}, {"made in": store.url})


def change(store, name, pause=lambda _: None, *, key=None, drop=False, source=None, refuse=False, steps=0):
    """Adds a segment to the store's, or puts it in their place, and logs its name."""
    with writing(store, "model", "add", ThreadRunner(), key, overwrite=bool(key)) as writer:
        old = writer.manifest or {"log": [], "parts": []}
        checkpoint = writer.journal.checkpoint("loop", "key")
        if steps:
            checkpoint.load()
        for step in range(steps):
            checkpoint.save({"step": np.array(step)})
        if source:
            part = writer.copy(source, read_manifest(source))["parts"][0]
        else:
            part = writer.journal.once("write", "key", partial(segment, store))
        if refuse:
            raise InputError("on purpose")
        pause(*writer.runner.watchers)
        writer.commit(
            {"key": name, "log": [*old["log"], name], "parts": [*([] if drop else old["parts"]), part]}
        )


def repeat(store, name):
    """A finished job that is run again, and only clears up."""
    with writing(store, "model", "add", ThreadRunner()) as writer:
        writer.clear_up()


def interrupted(store):
    def die(_):
        raise MemoryError

    change(store, "first", key="first")
    with contextlib.suppress(MemoryError):
        change(store, "dead", die)


def contests(source):
    """What lies in the store, the job that stalls, and the job that takes over. All would share their work."""
    first, fit = partial(change, name="first", key="first"), partial(change, key="fit")
    return {
        "two changes": (first, partial(change, drop=True), change),
        "two first fits": (lambda store: None, fit, fit),
        "a refused first fit": (lambda store: None, partial(fit, refuse=True), fit),
        "clearing up": (interrupted, repeat, change),
        "checkpoints": (first, partial(change, steps=2), partial(change, steps=1)),
        "a copy of what is being deleted": (
            partial(first, source=source),
            partial(change, drop=True),
            partial(change, source=source),
        ),
    }


@pytest.fixture(scope="module")
def bucket():
    with s3_server():
        Store.at("s3://contests").system.mkdir("contests")
        yield "s3://contests"


def contest(store, writes, number, landing, stalling, following):
    """Returns the write that stalled; None if there are not that many."""

    def pause(heartbeat):
        if landing == "between":
            # Should the stalled writer only now ask for the lease, it sees the other one alive.
            patch.setattr(lock, "LEASE_SECONDS", 15)
            patch.setattr(lock, "time", mock.Mock(monotonic=lambda: 0, sleep=lambda _: heartbeat.beat()))
            stall.resume()
            assert status.status_of(store, status.WRITER).ticket == "follower", stall.write

    with pytest.MonkeyPatch.context() as patch:
        count = itertools.count()
        stall = Stall(patch, lambda _: next(count) == number, resent=landing == "resent")
        writes(patch, stall)
        with stall.running(partial(stalling, store, "stalled")) as stalled:
            if not stall.write:
                return None
            with pytest.MonkeyPatch.context() as ticket:
                ticket.setattr(ThreadRunner, "ticket", "follower")
                following(store, "following", pause)
    record, error, case = read_manifest(store), stalled.exception(), (stall.write, landing)
    assert [fault for ref in refs_in(record) for fault in faults_of(store, ref)] == [], case
    assert "following" in record["log"], case
    assert error is None or isinstance(error, InputError | StoreError), (case, error)
    assert ("stalled" in record["log"]) == (error is None and stalling is not repeat), (case, error)
    return stall.write


@pytest.mark.parametrize("name", contests(None))
@pytest.mark.parametrize("writes", [s3_writes, disk_writes])
def test_the_store_stays_whole_and_holds_just_what_was_reported(writes, name, bucket, tmp_path, monkeypatch):
    source, template = Store.at(tmp_path / "source"), Store.at(tmp_path / "template")
    change(source, "source", key="source")
    prepare, *jobs = contests(source)[name]
    prepare(template)
    monkeypatch.setattr(overlapping, "_THREADS", 1)  # so that the writes have one order
    rng, seen = random.Random(name), []

    def attempt(number, landing):
        store = Store.at(f"{bucket if writes is s3_writes else tmp_path}/{name}/{number}-{landing}")
        for file in template.files():
            store.write(file, template.read(file))
        with dask.config.set({"dpatch.checkpoint-seconds": 0}):
            return contest(store, writes, number, landing, *jobs)

    for number in itertools.count():
        drawn, *others = rng.sample(LANDINGS, len(LANDINGS))
        if not (write := attempt(number, drawn)):
            break
        seen.append(write)
        # The server is slow, so there only what can destroy a store lands in every way.
        if writes is disk_writes or write.endswith(f"{drawn}/zarr.json") or write.startswith("DeleteObjects"):
            for landing in others:
                attempt(number, landing)
    assert any(write.endswith(tuple(f"{landing}/zarr.json" for landing in LANDINGS)) for write in seen)
