import subprocess
import sys
import time

import pytest

from dpatch.store import lock
from dpatch.store.files import Store
from tests.clusters import kill, s3_server


@pytest.fixture(scope="module")
def bucket():
    with s3_server():
        Store.at("s3://locks").system.mkdir("locks")
        yield "s3://locks"


def test_a_file_lock_dies_with_its_process(tmp_path):
    store = Store.at(tmp_path)
    script = (
        "import sys; from dpatch.store import files, lock; "
        "held = lock.acquire(files.Store(sys.argv[1])); print(flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script, store.url], **pipes) as holder:
        holder.stdout.readline()
        with pytest.raises(lock.Busy, match="another job is writing"):
            lock.acquire(store)
        kill(holder)
    lock.acquire(store).release()
    assert store.names() == []


def test_a_lease_that_is_renewed_keeps_others_out(bucket, monkeypatch):
    store = Store.at(f"{bucket}/live")
    held = lock.acquire(store)
    monkeypatch.setattr(
        lock, "time", type("Clock", (), {"monotonic": time.monotonic, "sleep": lambda _: held.renew()})
    )
    with pytest.raises(lock.Busy):
        lock.acquire(store)
    held.release()
    assert store.names() == []


def test_a_silent_lease_is_taken_over_and_its_holder_learns_that(bucket, monkeypatch):
    monkeypatch.setattr(lock, "LEASE_SECONDS", 0.1)
    store = Store.at(f"{bucket}/dead")
    stalled, following = lock.acquire(store), lock.acquire(store)
    with pytest.raises(lock.LockLost):
        stalled.renew()
    stalled.release()
    following.renew()
    assert store.names() == ["lock"]


def test_of_two_who_find_no_lease_only_one_gets_it(bucket, monkeypatch):
    store = Store.at(f"{bucket}/race")
    lock.acquire(store)
    monkeypatch.setattr(lock._Lease, "_latest", lambda self: None)
    with pytest.raises(lock.Busy):
        lock.acquire(store)
