"""What a job says of itself in its store, and how it is told to stop. Both outlive the scheduler."""

import contextlib
import os
import time
from dataclasses import asdict, dataclass, replace

from dpatch.store.files import Store, as_json
from dpatch.store.lock import LEASE_SECONDS
from dpatch.store.manifest import JOBS

# The name of the one job that may change a store.
WRITER = "writer"


@dataclass(frozen=True)
class Status:
    name: str
    verb: str
    state: str = "running"  # or waiting, failed, cancelled, or stopped: it died without a word
    stage: str = ""
    done: int = 0
    total: int = 0
    message: str = ""
    time: float = 0.0

    @property
    def alive(self) -> bool:
        return self.state in ("running", "waiting")


def report(store: Store, status: Status) -> None:
    store.replace(f"{JOBS}/{status.name}.json", as_json(asdict(replace(status, time=time.time()))))


def statuses(store: Store) -> list[Status]:
    """Of the jobs that are running, or that ended without success."""
    records = [store.read_json(f"{JOBS}/{name}") for name in store.names(JOBS) if name.endswith(".json")]
    found = [Status(**record) for record in records if record]
    silent = time.time() - 2 * LEASE_SECONDS
    return [
        replace(one, state="stopped") if one.state == "running" and one.time < silent else one
        for one in found
    ]


def ask_to_stop(store: Store, name: str) -> None:
    store.replace(f"{JOBS}/{name}.cancel", b"cancel")


def asked_to_stop(store: Store, name: str) -> bool:
    return store.read(f"{JOBS}/{name}.cancel") is not None


def forget(store: Store, name: str) -> None:
    for file in store.names(JOBS):
        if file.startswith(f"{name}."):
            store.delete(f"{JOBS}/{file}")
    if store.is_local:
        with contextlib.suppress(OSError):
            os.rmdir(store.path(JOBS))
