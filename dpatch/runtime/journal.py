"""Remembering finished work in the store, so that a job resumes and recipes share their stages."""

import json
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

import dpatch
from dpatch.runtime.runner import Runner
from dpatch.store.files import Store, as_json, digest
from dpatch.store.manifest import WORK
from dpatch.store.records import as_plain, as_typed
from dpatch.store.segments import Ref, Segment, faults_of, refs_in, write_segment


def _seal(result: Any) -> str:
    """Fits neither a damaged record nor one of another version, whose stages may compute something else."""
    return digest(result, dpatch.__version__)


def _remember(store: Store, name: str, result: Any) -> Any:
    plain = json.loads(as_json(as_plain(result)))
    store.replace(name, as_json({"result": plain, "seal": _seal(plain)}))
    return plain


def _recall(store: Store, name: str) -> dict[str, Any] | None:
    """The record, if it is there with all its segments whole."""
    record = store.read_json(name)
    if not isinstance(record, dict) or record.get("seal") != _seal(record.get("result")):
        return None
    return None if any(faults_of(store, ref) for ref in refs_in(record)) else record


def _recorded(store: Store, name: str, task: Callable[..., Any], *shared: Any) -> Any:
    record = _recall(store, name)
    return record["result"] if record else _remember(store, name, task(*shared))


class Journal:
    """Results are plain data, or records of the type `into`. A `key` stands for all that they depend on."""

    def __init__(self, store: Store, runner: Runner, epoch: str = "") -> None:
        self.store, self.runner = store, runner
        self.epoch = epoch  # of the store's root: the segments of an earlier one may be deleted at any time
        self._known: dict[str, Any] = {}

    def map(
        self,
        stage: str,
        key: str,
        tasks: Sequence[Callable[..., Any]],
        shared: Any = None,
        *,
        into: Any = Any,
    ) -> list[Any]:
        folder = f"{WORK}/{stage}-{key}{self.epoch}"
        if folder not in self._known:
            recorded = [partial(_recorded, self.store, f"{folder}/{n}", task) for n, task in enumerate(tasks)]
            self._known[folder] = self.runner.map(stage, recorded, shared)
        return as_typed(self._known[folder], list[into])

    def once(self, stage: str, key: str, compute: Callable[[], Any], *, into: Any = Any) -> Any:
        """A step that the coordinator runs."""
        name = f"{WORK}/{stage}-{key}{self.epoch}/result"
        if name not in self._known:
            self._known[name] = _recorded(self.store, name, compute)
        return as_typed(self._known[name], into)

    def checkpoint(self, stage: str, key: str) -> "Checkpoint":
        return Checkpoint(self.store, f"{WORK}/{stage}-{key}{self.epoch}/checkpoint")


def checkpoint_seconds() -> float:
    import dask.config

    return float(dask.config.get("dpatch.checkpoint-seconds", 10))


class Checkpoint:
    """The state of a loop, saved every few seconds."""

    def __init__(self, store: Store, name: str) -> None:
        self._store, self._name = store, name
        self._saved: Ref | None = None
        self._interval = checkpoint_seconds()
        self._due = time.monotonic() + self._interval

    def load(self) -> dict[str, np.ndarray] | None:
        record = _recall(self._store, self._name)
        self._saved = record["result"] if record else None
        return Segment(self._store, self._saved).load() if self._saved else None

    def save(self, state: Mapping[str, np.ndarray]) -> None:
        if (started := time.monotonic()) < self._due:
            return
        old = self._saved
        self._saved = _remember(self._store, self._name, write_segment(self._store, "checkpoint", state))
        if old:
            self._store.delete(old["segment"])
        # A large state is saved less often, so that saving takes a tenth of the time at most.
        self._due = started + (
            max(self._interval, 10 * (time.monotonic() - started)) if self._interval else 0
        )
