"""The changes that a job makes to its store, in the order that the rules in `store.manifest` ask for."""

import contextlib
import warnings
from functools import partial

from dpatch.errors import DpatchWarning, StoreError
from dpatch.runtime.heartbeat import Heartbeat
from dpatch.runtime.journal import Journal
from dpatch.runtime.runner import Runner
from dpatch.store import lock, manifest, status
from dpatch.store.files import Store, as_json, digest
from dpatch.store.manifest import ROOT, WORK, Manifest, Root, segment_names
from dpatch.store.segments import NAME, Ref, copy_segment, distinct_refs, faults_of, refs_in, with_refs

# Says whose work lies in the store.
MARKER = f"{WORK}/key"


def _copy_of(source: Store, target: Store, ref: Ref, twin: Ref | None) -> Ref:
    if twin and not faults_of(target, twin):
        return twin
    return copy_segment(source, target, ref)


class Writer:
    """The one job that may change a store. `mark` says whose work lies there from now on."""

    def __init__(
        self,
        store: Store,
        kind: str,
        mark: str,
        runner: Runner,
        lease: lock.Lock,
        heartbeat: Heartbeat,
        root: Root,
    ) -> None:
        self.store, self.runner, self.journal = store, runner, Journal(store, runner, root.epoch)
        self._kind, self._mark, self._lease, self._heartbeat, self._root = kind, mark, lease, heartbeat, root
        self._earlier_mark = store.read_json(MARKER)
        self._inherits = bool(set(store.names(WORK)) - {"key"})
        self._set_mark(mark)

    @property
    def manifest(self) -> Manifest | None:
        """The current generation."""
        return self._root.manifest

    def copy(self, source: Store, record: Manifest) -> Manifest:
        """Copy the segments of another store's record. Returns the record that names the copies.

        They get new names, since an earlier writer may yet delete a segment that had the same.
        """
        refs = {ref["segment"]: ref for ref in distinct_refs(record)}
        twins = {ref["checksum"]: ref for ref in refs_in(self.manifest)}
        tasks = [
            partial(_copy_of, source, self.store, ref, twins.pop(ref["checksum"], None))
            for ref in refs.values()
        ]
        copies = self.journal.map("copy-segments", digest(refs), tasks)
        return with_refs(record, dict(zip(refs, copies, strict=True)))

    def commit(self, new: Manifest) -> None:
        """Switch to a new generation, and delete all that it does not name."""
        if new is self.manifest:
            return
        names = self.store.names()
        written = segment_names(new) - segment_names(self.manifest)
        if missing := written.difference(names):
            raise StoreError(
                f"{self.store.path(min(missing))} was written but is not there; "
                "check that all workers share this storage, and run again"
            )
        self.store.flush(written)
        self._heartbeat.beat()
        self._heartbeat.check()
        self._begin_epoch(self._kind, new)
        try:
            self._delete(_garbage(names, new))
        except lock.LockLost:
            pass  # The writer that took over will.
        except StoreError as error:
            cause = str(error).split(";")[0]
            warnings.warn(
                f"the change is made, but unused files are left ({cause}); the next change deletes them",
                DpatchWarning,
                stacklevel=2,
            )

    def clear_up(self) -> None:
        """For a job that is done already, but may have died as it swept. Another job's work stays."""
        with contextlib.suppress(lock.LockLost):
            if self._earlier_mark in (None, self._mark):
                self._sweep()
            else:
                self._set_mark(self._earlier_mark)

    def withdraw(self, is_new: bool) -> None:
        """Undo a job that was refused. What an interrupted job had left before it stays."""
        if self._inherits:
            self._set_mark(None if self.manifest is None else self._earlier_mark)
        else:
            self._sweep()
        vanishes = is_new and not self._inherits and self.manifest is None
        if vanishes or (self.manifest is not None and self.runner.ticket is None):
            status.forget(self.store, status.WRITER, self._lease.confirm)
        if vanishes:
            self.store.swap(ROOT, self._root.version, None)

    def _set_mark(self, mark: str | None) -> None:
        version = self.store.version(MARKER)
        self._lease.confirm()
        self.store.swap(MARKER, version, None if mark is None else as_json(mark))

    def _begin_epoch(self, kind: str, new: Manifest | None) -> None:
        if not (root := manifest.commit(self.store, self._root, kind, new)):
            raise lock.lost(self.store)
        self._root, self.journal.epoch = root, root.epoch

    def _sweep(self) -> None:
        """Delete the work of jobs, and every segment that the current generation does not name."""
        if self._root.kind is None:  # The root may yet be restored from a copy.
            return
        garbage = _garbage(self.store.names(), self.manifest)
        if any(map(NAME.fullmatch, garbage)):
            self._lease.confirm()
            self._begin_epoch(self._root.kind, self.manifest)
        self._delete(garbage)

    def _delete(self, garbage: list[str]) -> None:
        """The segments in `garbage` must have been listed before this epoch began."""
        records = [f"{WORK}/{name}" for name in self.store.names(WORK) if name != "key"]
        self._lease.confirm()
        self.store.delete_all(garbage + records)
        self._set_mark(None)  # Last, since it is the sign that there is something to sweep.
        self.store.prune(WORK)


def _garbage(names: list[str], current: Manifest | None) -> list[str]:
    kept = segment_names(current)
    return [
        name
        for name in names
        if (NAME.fullmatch(name) and name not in kept) or (name.startswith(ROOT) and name.endswith(".draft"))
    ]
