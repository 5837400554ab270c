"""A job's hold on its store, from the claim to the commit."""

import contextlib
import socket
import time
from collections.abc import Iterator

from dpatch.errors import ClusterError, InputError, StoreError
from dpatch.runtime.heartbeat import Heartbeat
from dpatch.runtime.journal import Journal
from dpatch.runtime.runner import Runner
from dpatch.store import lock, manifest, status
from dpatch.store.files import Store, as_json
from dpatch.store.manifest import WORK, Manifest

# Says whose work lies in the store.
_MARKER = f"{WORK}/key"


class Writer:
    """The one job that may change a store. `mark` says whose work lies there from now on."""

    def __init__(
        self, store: Store, kind: str, mark: str, runner: Runner, heartbeat: Heartbeat, old: Manifest | None
    ) -> None:
        self.store, self.runner, self.journal = store, runner, Journal(store, runner)
        self.manifest = old  # the current generation
        self._kind, self._mark, self._heartbeat = kind, mark, heartbeat
        self._earlier_mark = store.read_json(_MARKER)
        self._inherits = bool(set(store.names(WORK)) - {"key"})
        store.replace(_MARKER, as_json(mark))

    def commit(self, new: Manifest) -> None:
        """Switch to a new generation, and delete all that it does not name."""
        if new is self.manifest:
            return
        self._heartbeat.beat()
        self._heartbeat.check()
        manifest.commit(self.store, self._kind, new, self.manifest)
        self.manifest = new
        manifest.sweep(self.store, new)

    def clear_up(self) -> None:
        """For a job that is done already, but may have died as it swept. Another job's work stays."""
        if self._earlier_mark in (None, self._mark):
            manifest.sweep(self.store, self.manifest)
        else:
            self.store.replace(_MARKER, as_json(self._earlier_mark))

    def withdraw(self, is_new: bool) -> None:
        """Undo a job that was refused. What an interrupted job had left before it stays."""
        if is_new and not self._inherits and self.manifest is None:
            return self.store.delete()
        if not self._inherits:
            manifest.sweep(self.store, manifest.read_root(self.store)[1])
        elif self.manifest is None:
            self.store.delete(_MARKER)
        else:
            self.store.replace(_MARKER, as_json(self._earlier_mark))
        if self.manifest is not None and self.runner.ticket is None:
            status.forget(self.store, status.WRITER)


def claim(store: Store, kind: str, key: str | None, overwrite: bool = False) -> Manifest | None:
    """Refuse to put the work with this key where other work lies. Returns the current generation, if any.

    With no key, the job changes the finished store that is there.
    """
    if key is None:
        return manifest.read_manifest(store, kind)
    manifest.refuse_foreign(store)
    if not manifest.is_store(store):
        return None
    try:
        found, current = manifest.read_root(store)
    except StoreError:
        if overwrite:
            return None
        raise
    held = current["key"] if current else store.read_json(_MARKER)
    if not overwrite and (found != kind or held not in (None, key)):
        if (job := status.status_of(store, status.WRITER)) and job.alive:
            lock.acquire(store).release()
        what = {"images": "an image store", "index": "an index"}.get(found, "a model")
        raise StoreError(
            f"{store} holds {what if current else 'unfinished work'} from other inputs or settings; "
            "choose another path, or replace it with --overwrite"
        )
    return current


def _refuse_rival(store: Store, ticket: str | None) -> None:
    """Catch the writers that a lock cannot: one that a cluster has yet to start, and one on another host of
    a file system whose locks do not reach that far.
    """
    rival = status.status_of(store, status.WRITER)
    if rival is None or rival.ticket == ticket:
        return
    if rival.state == "waiting" and not rival.silent:
        raise lock.busy(store)
    if rival.state == "running" and store.is_local and rival.host != socket.gethostname():
        deadline = time.monotonic() + lock.LEASE_SECONDS
        while time.monotonic() < deadline:
            time.sleep(0.5)
            now = status.status_of(store, status.WRITER)
            if now is None or not now.alive:
                return
            if now.time != rival.time:
                raise lock.busy(store)


@contextlib.contextmanager
def writing(
    store: Store, kind: str, verb: str, runner: Runner, key: str | None = None, overwrite: bool = False
) -> Iterator[Writer]:
    """Hold a store for one job. Whatever happens short of `commit`, the current generation stays whole."""
    claim(store, kind, key, overwrite)
    is_new, held = not store.exists(), lock.acquire(store)
    try:
        _refuse_rival(store, runner.ticket)
        current = claim(store, kind, key, overwrite)
        if not manifest.is_store(store):
            manifest.begin(store, kind)
        heartbeat = Heartbeat(store, status.WRITER, verb, runner, held)
        writer = Writer(store, kind, key or verb, runner, heartbeat, current)
        if current and current["key"] == key and not overwrite:
            writer.clear_up()
        try:
            with heartbeat.watching():
                runner.reach([store.url], writable=True)
                yield writer
        except (InputError, ClusterError) as error:
            # The user will change something and try again, which must not need --overwrite.
            with contextlib.suppress(StoreError):
                if isinstance(error, InputError) or store.names(WORK) == ["key"]:
                    held.renew()
                    writer.withdraw(is_new)
            raise
    finally:
        held.release()
