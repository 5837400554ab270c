"""A running job's line to its store: it renews the lock, reports, and listens for a request to stop."""

import contextlib
import secrets
import socket
import threading
from collections.abc import Iterator
from dataclasses import replace

from dpatch.errors import Cancelled, DpatchError, StoreError
from dpatch.runtime.runner import Runner, Watcher
from dpatch.store import lock, status
from dpatch.store.files import Store

_SECONDS = 1.0


def ended_by(job: status.Status, error: BaseException) -> status.Status:
    if isinstance(error, Cancelled | KeyboardInterrupt):
        return replace(job, state="cancelled", message="")
    message = str(error) if isinstance(error, DpatchError) else f"{type(error).__name__}: {error}"
    return replace(job, state="failed", message=message)


class Heartbeat(Watcher):
    def __init__(self, store: Store, name: str, verb: str, runner: Runner, lease: lock.Lock | None) -> None:
        self._store, self._runner, self._lock = store, runner, lease
        ticket = runner.ticket or secrets.token_hex(8)
        self._status = status.Status(name, verb, ticket=ticket, host=socket.gethostname())
        self._stop: DpatchError | None = None
        self._ended, self._beating = threading.Event(), threading.Lock()

    def progress(self, stage: str, done: int, total: int) -> None:
        self._status = replace(self._status, stage=stage, done=done, total=total, message="")

    def note(self, text: str) -> None:
        self._status = replace(self._status, message=text)

    def check(self) -> None:
        if self._stop:
            raise self._stop

    def _confirm(self) -> None:
        if self._lock:
            self._lock.confirm()

    def beat(self) -> None:
        with self._beating:
            try:
                status.update(self._store, self._status, self._lock.renew if self._lock else self._confirm)
            except lock.LockLost as error:
                self._stop = error
                return
            if status.asked_to_stop(self._store, self._status):
                self._stop = Cancelled("the job was cancelled; run the same command to resume it")

    def _keep_beating(self) -> None:
        while not self._ended.wait(_SECONDS):
            with contextlib.suppress(StoreError):  # A hiccup of the storage must not end the job.
                self.beat()

    @contextlib.contextmanager
    def _in_background(self) -> Iterator[None]:
        thread = threading.Thread(target=self._keep_beating, daemon=True)
        thread.start()
        self._runner.watchers.append(self)
        try:
            yield
        finally:
            self._runner.watchers.remove(self)
            self._ended.set()
            thread.join()

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """A job that succeeds leaves no status. Any other says how it ended, if the store is still its own."""
        try:
            with self._in_background():
                self.beat()
                self.check()
                yield
        except BaseException as error:
            # A detached job waits for a lock that it held on its last worker.
            if not (self._runner.ticket and isinstance(error, lock.Busy)):
                with contextlib.suppress(StoreError):
                    status.update(self._store, ended_by(self._status, error), self._confirm)
            raise
        with contextlib.suppress(StoreError):  # The job is done, whatever becomes of its status.
            status.forget(self._store, self._status.name, self._confirm)
