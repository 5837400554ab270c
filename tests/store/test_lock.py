import errno
import socket
import subprocess
import sys
import time
from unittest import mock

import pytest

from dpatch.store import lock
from dpatch.store.backend import Version
from dpatch.store.files import Store
from tests.clusters import kill, s3_server


@pytest.fixture(scope="module")
def bucket():
    with s3_server():
        Store.at("s3://locks").system.mkdir("locks")
        yield "s3://locks"


def test_a_file_lock_dies_with_its_process(tmp_path, monkeypatch):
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
    monkeypatch.setattr(lock, "time", mock.Mock(monotonic=time.monotonic, sleep=pytest.fail))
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
    assert store.names() == ["lease"]


def test_of_two_who_find_no_lease_only_one_gets_it(bucket, monkeypatch):
    store = Store.at(f"{bucket}/race")
    lock.acquire(store)
    monkeypatch.setattr(lock.Lock, "_await_expiry", lambda self: Version(None))
    with pytest.raises(lock.Busy):
        lock.acquire(store)


def test_a_lease_that_is_sent_twice_is_not_taken_for_a_rivals(bucket, monkeypatch):
    from aiobotocore.client import AioBaseClient

    async def twice(client, operation, arguments):
        if operation == "PutObject":
            await send(client, operation, arguments)
        return await send(client, operation, arguments)

    send, store = AioBaseClient._make_api_call, Store.at(f"{bucket}/twice")
    monkeypatch.setattr(AioBaseClient, "_make_api_call", twice)
    lease = lock.acquire(store)
    lease.renew()
    lease.release()
    assert store.names() == []


@pytest.mark.parametrize("refusal", [errno.ENOSYS, errno.ENOLCK, None], ids=["ENOSYS", "ENOLCK", "per host"])
def test_without_flock_a_writer_on_another_host_blocks_only_while_it_lives(tmp_path, monkeypatch, refusal):
    store = Store.at(tmp_path)
    monkeypatch.setattr("fcntl.flock", mock.Mock(side_effect=refusal and OSError(refusal, "no flock")))
    with monkeypatch.context() as patch:
        patch.setattr(socket, "gethostname", lambda: "another-host")
        far = lock.acquire(store)
    with monkeypatch.context() as patch, pytest.raises(lock.Busy):
        patch.setattr(lock, "time", mock.Mock(monotonic=lambda: 0, sleep=lambda _: far.renew()))
        lock.acquire(store)
    monkeypatch.setattr(lock, "LEASE_SECONDS", 0)
    near = lock.acquire(store)
    with pytest.raises(lock.LockLost):
        far.renew()
    near.release()
    assert store.names() == []
