"""One writer at a time. A writer that dies does not block the next."""

import contextlib
import os
import secrets
import time
from typing import Protocol

import filelock

from dpatch.errors import StoreError
from dpatch.store.files import Store
from dpatch.store.manifest import LOCK

# A holder renews its lease about once a second. One that stays the same for this long is dead.
LEASE_SECONDS = 15.0


class Busy(StoreError):
    """Another job holds the store."""


class LockLost(StoreError):
    """Another job has taken the store over."""


class Lock(Protocol):
    def renew(self) -> None:
        """Raises LockLost, or another StoreError if the storage does not answer."""

    def release(self) -> None: ...


def acquire(store: Store) -> Lock:
    return _FileLock(store) if store.is_local else _Lease(store)


def busy(store: Store) -> Busy:
    return Busy(f"another job is writing to {store}; wait for it, or stop it with `dpatch cancel`")


class _FileLock:
    """The operating system releases it with its process."""

    def __init__(self, store: Store) -> None:
        self._path = store.path(LOCK)
        self._lock = filelock.FileLock(self._path, thread_local=False)
        try:
            self._lock.acquire(timeout=0.5)
        except filelock.Timeout:
            raise busy(store) from None
        except OSError as error:
            raise StoreError(f"cannot write to {store}: {error.strerror}; choose another path") from None

    def renew(self) -> None:
        pass

    def release(self) -> None:
        # Whoever waits on the deleted file notices that, and locks a new one.
        with contextlib.suppress(OSError):
            os.unlink(self._path)
        self._lock.release()


class _Lease:
    """Numbered files, each created by only one writer. The highest number holds the lease."""

    def __init__(self, store: Store) -> None:
        self._store, self._owner, self._beat = store, secrets.token_hex(8), 0
        seen, deadline = self._latest(), time.monotonic() + LEASE_SECONDS
        while seen and time.monotonic() < deadline:
            time.sleep(0.5)
            if not (now := self._latest()):
                seen = None
            elif now != seen:
                raise busy(store)
        self._name = f"{int(seen[0]) + 1 if seen else 0:09d}"
        if not store.create(f"{LOCK}/{self._name}", self._owner.encode()):
            raise busy(store)

    def _latest(self) -> tuple[str, bytes] | None:
        names = self._store.names(LOCK)
        return (names[-1], self._store.read(f"{LOCK}/{names[-1]}") or b"") if names else None

    def _is_mine(self) -> bool:
        latest = self._latest()
        return latest is not None and latest[0] == self._name and latest[1].startswith(self._owner.encode())

    def renew(self) -> None:
        if not self._is_mine():
            raise LockLost(
                f"this job stalled, and another writer took {self._store} over; let that one finish"
            )
        self._beat += 1
        self._store.write(f"{LOCK}/{self._name}", f"{self._owner} {self._beat}".encode())

    def release(self) -> None:
        with contextlib.suppress(StoreError):  # Then the lease runs out.
            if self._is_mine():
                for name in self._store.names(LOCK):
                    self._store.delete(f"{LOCK}/{name}")
