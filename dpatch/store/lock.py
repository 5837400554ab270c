"""One writer at a time. A writer that dies does not block the next.

The lock spares work and keeps order. That a store stays whole does not rest on it: see `manifest`.
"""

import contextlib
import errno
import os
import secrets
import socket
import threading
import time

import filelock

from dpatch.errors import StoreError
from dpatch.store.backend import Version
from dpatch.store.files import Store
from dpatch.store.manifest import LEASE, LOCK

# A holder renews its lease about once a second. One that stays the same for this long is dead.
LEASE_SECONDS = 15.0

_HOLDER = f"{LEASE}/holder"
_NO_FLOCK = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)


class Busy(StoreError):
    """Another job holds the store."""


class LockLost(StoreError):
    """Another job has taken the store over."""


def busy(store: Store) -> Busy:
    return Busy(f"another job is writing to {store}; wait for it, or stop it with `dpatch cancel`")


def lost(store: Store) -> LockLost:
    return LockLost(
        f"this job stalled, and another writer took {store} over; let that one finish, and run this again"
    )


def acquire(store: Store) -> "Lock":
    return Lock(store)


class Lock:
    """A lease, which reaches every host: one file that says "OWNER BEAT HOST", and is only ever swapped.

    A disk's file lock ends with its process, so it tells at once whether a holder on this host is dead.
    """

    def __init__(self, store: Store) -> None:
        self._store, self._owner, self._beat = store, secrets.token_hex(8), 0
        self._swapping = threading.Lock()
        self._file_lock = _file_lock(store) if store.is_local else None
        self._host = socket.gethostname() if self._file_lock else ""
        try:
            expired = self._await_expiry()
            if not store.swap(_HOLDER, expired, self._next_beat()):
                raise busy(store)
        except BaseException:
            self.release()
            raise
        self.taken_over = expired.data is not None

    def _await_expiry(self) -> Version:
        seen, deadline = self._store.version(_HOLDER), time.monotonic() + LEASE_SECONDS
        if self._host and (seen.data or b"").endswith(f" {self._host}".encode()):
            return seen
        while seen.data is not None and time.monotonic() < deadline:
            time.sleep(0.5)
            now = self._store.version(_HOLDER)
            if now.data not in (None, seen.data):
                raise busy(self._store)
            seen = now
        return seen

    def _next_beat(self) -> bytes:
        self._beat += 1
        return f"{self._owner} {self._beat} {self._host}".encode()

    def _lease(self) -> Version:
        version = self._store.version(_HOLDER)
        if not (version.data or b"").startswith(self._owner.encode()):
            raise lost(self._store)
        return version

    def confirm(self) -> None:
        """Raises LockLost, or another StoreError if the storage does not answer."""
        self._lease()

    def renew(self) -> None:
        """Raises as `confirm` does."""
        with self._swapping:
            if not self._store.swap(_HOLDER, self._lease(), self._next_beat()):
                self.confirm()

    def release(self) -> None:
        with contextlib.suppress(StoreError):  # Then the lease runs out.
            drafts = [f"{LEASE}/{name}" for name in self._store.names(LEASE) if name.endswith(".draft")]
            lease = self._lease()
            self._store.delete_all(drafts)
            self._store.swap(_HOLDER, lease, None)
        self._store.prune(LEASE)
        if self._file_lock:
            # Whoever waits on the deleted file notices that, and locks a new one.
            with contextlib.suppress(OSError):
                os.unlink(self._store.path(LOCK))
            self._file_lock.release()


def _file_lock(store: Store) -> filelock.BaseFileLock | None:
    """None on a file system that has none. filelock's stand-in would outlast a dead writer of another host."""
    file_lock = filelock.FileLock(store.path(LOCK), thread_local=False, fallback_to_soft=False)
    try:
        file_lock.acquire(timeout=0.5)
    except filelock.Timeout:
        raise busy(store) from None
    except OSError as error:
        if error.errno not in _NO_FLOCK:
            raise StoreError(f"cannot write to {store}: {error.strerror}; choose another path") from None
        with contextlib.suppress(OSError):
            os.unlink(store.path(LOCK))
        return None
    return file_lock
