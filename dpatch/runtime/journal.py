"""Remembering finished work in the store, so that a job resumes and recipes share their stages."""

import json
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import dask.config
import numpy as np

from dpatch.errors import StoreError
from dpatch.runtime.runner import Runner
from dpatch.store.files import Store, as_json
from dpatch.store.manifest import WORK
from dpatch.store.segments import Segment, faults_of, refs_in, write_segment


def _recorded(store: Store, name: str, task: Callable[..., Any], *shared: Any) -> Any:
    """The task's result: from its record, if that is there with all its segments whole."""
    record = store.read_json(name)
    if (
        isinstance(record, dict)
        and "result" in record
        and not any(faults_of(store, ref) for ref in refs_in(record))
    ):
        return record["result"]
    data = as_json({"result": task(*shared)})
    store.replace(name, data)
    return json.loads(data)["result"]


class Journal:
    """Results are plain data. A `key` stands for everything that they depend on."""

    def __init__(self, store: Store, runner: Runner) -> None:
        self.store, self.runner = store, runner
        self._known: dict[str, Any] = {}

    def map(self, stage: str, key: str, tasks: Sequence[Callable[..., Any]], shared: Any = None) -> list[Any]:
        folder = f"{WORK}/{stage}-{key}"
        if folder not in self._known:
            recorded = [partial(_recorded, self.store, f"{folder}/{n}", task) for n, task in enumerate(tasks)]
            self._known[folder] = self.runner.map(stage, recorded, shared)
        return self._known[folder]

    def once(self, stage: str, key: str, compute: Callable[[], Any]) -> Any:
        """A step that the coordinator runs."""
        name = f"{WORK}/{stage}-{key}/result"
        if name not in self._known:
            self._known[name] = _recorded(self.store, name, compute)
        return self._known[name]

    def checkpoint(self, stage: str, key: str) -> "Checkpoint":
        return Checkpoint(self.store, f"{WORK}/{stage}-{key}/checkpoint")


class Checkpoint:
    """The state of a loop, saved every few seconds: Dask's setting `dpatch.checkpoint-seconds`."""

    def __init__(self, store: Store, name: str) -> None:
        self._store, self._name = store, name
        self._interval = float(dask.config.get("dpatch.checkpoint-seconds", 10))
        self._due = time.monotonic() + self._interval

    def load(self) -> dict[str, np.ndarray] | None:
        ref = self._store.read_json(self._name)
        try:
            return Segment(self._store, ref).load() if ref else None
        except StoreError:
            return None

    def save(self, state: Mapping[str, np.ndarray]) -> None:
        if (started := time.monotonic()) < self._due:
            return
        old = self._store.read_json(self._name)
        self._store.replace(self._name, as_json(write_segment(self._store, "checkpoint", state)))
        if old:
            self._store.delete(old["segment"])
        # A large state is saved less often, so that saving takes a tenth of the time at most.
        self._due = started + (
            max(self._interval, 10 * (time.monotonic() - started)) if self._interval else 0
        )
