"""A job's hold on its store, from the claim to the release."""

import contextlib
from collections.abc import Iterator

from dpatch.errors import ClusterError, InputError, StoreError
from dpatch.runtime.heartbeat import Heartbeat
from dpatch.runtime.runner import Runner
from dpatch.runtime.writer import MARKER, Writer
from dpatch.store import lock, manifest, status
from dpatch.store.files import Store
from dpatch.store.manifest import ROOT, WORK, Manifest, Root


class _Occupied(StoreError):
    """The store holds other work."""


def claim(store: Store, kind: str, key: str | None, overwrite: bool = False) -> Manifest | None:
    """Refuse to put the work with this key where other work lies. Returns the current generation, if any.

    With no key, the job changes the finished store that is there.
    """
    try:
        return _claimed_root(store, kind, key, overwrite).manifest
    except _Occupied:
        if (job := status.status_of(store, status.WRITER)) and job.alive:
            lock.acquire(store).release()  # That another job is at work is the better thing to say.
        raise


def _claimed_root(store: Store, kind: str, key: str | None, overwrite: bool) -> Root:
    if key is None:
        root = manifest.parse_root(store, store.version(ROOT))
        manifest.finished(store, root, kind)
        return root
    manifest.refuse_foreign(store)
    is_store, version = manifest.is_store(store), store.version(ROOT)
    try:
        root = manifest.parse_root(store, version)
    except StoreError:
        if overwrite or not is_store:
            return Root(version)
        raise
    present = root.manifest["key"] if root.manifest else store.read_json(MARKER)
    if not overwrite and (root.kind != kind or present not in (None, key)):
        what = {"images": "an image store", "index": "an index"}.get(root.kind or "", "a model")
        raise _Occupied(
            f"{store} holds {what if root.manifest else 'unfinished work'} from other inputs or settings; "
            "choose another path, or replace it with --overwrite"
        )
    return root


def _take_root(store: Store, kind: str, key: str | None, overwrite: bool, lease: lock.Lock) -> Root:
    """The root that the job starts from. A writer whose lease was taken over can no longer replace it."""
    while True:
        root = _claimed_root(store, kind, key, overwrite)
        lease.renew()
        if root.version.data is None and not manifest.is_store(store):
            taken = manifest.begin(store, root, kind)
        else:
            taken = manifest.fence(store, root) if lease.taken_over and root.kind else root
        if taken:
            return taken


def _refuse_queued(store: Store, ticket: str | None) -> None:
    """A writer that a cluster has yet to start has no lock."""
    rival = status.status_of(store, status.WRITER)
    if rival and rival.ticket != ticket and rival.state == "waiting" and not rival.silent:
        raise lock.busy(store)


@contextlib.contextmanager
def writing(
    store: Store, kind: str, verb: str, runner: Runner, key: str | None = None, overwrite: bool = False
) -> Iterator[Writer]:
    """Hold a store for one job. Whatever happens short of `commit`, the current generation stays whole."""
    claim(store, kind, key, overwrite)
    is_new, lease = not store.exists(), lock.acquire(store)
    try:
        _refuse_queued(store, runner.ticket)
        root = _take_root(store, kind, key, overwrite, lease)
        heartbeat = Heartbeat(store, status.WRITER, verb, runner, lease)
        writer = Writer(store, kind, key or verb, runner, lease, heartbeat, root)
        try:
            with heartbeat.watching():
                if root.manifest and root.manifest["key"] == key and not overwrite:
                    writer.clear_up()
                runner.reach([store.url], writable=True)
                yield writer
        except (InputError, ClusterError) as error:
            # The user will change something and try again, which must not need --overwrite.
            with contextlib.suppress(StoreError):
                if isinstance(error, InputError) or store.names(WORK) == ["key"]:
                    writer.withdraw(is_new)
            raise
        except StoreError:
            lease.confirm()  # If another writer took over, that is why files are gone.
            raise
    finally:
        lease.release()
        if is_new:
            store.prune()
