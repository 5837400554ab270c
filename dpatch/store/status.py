"""What a job says of itself in its store, and how it is told to stop. Both outlive the scheduler."""

import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace

from dpatch.store import lock
from dpatch.store.files import Store, as_json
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
    ticket: str = ""  # tells one submission from the next
    host: str = ""

    @property
    def alive(self) -> bool:
        return self.state in ("running", "waiting")

    @property
    def silent(self) -> bool:
        return time.time() - self.time > 2 * lock.LEASE_SECONDS


def _stamped(status: Status) -> bytes:
    return as_json(asdict(replace(status, time=time.time())))


def report(store: Store, status: Status) -> None:
    store.replace(f"{JOBS}/{status.name}.json", _stamped(status))


def update(store: Store, status: Status, confirm: Callable[[], None]) -> None:
    """A report that never lands on a later job's. `confirm` raises if there is such a job already."""
    name = f"{JOBS}/{status.name}.json"
    version = store.version(name)
    confirm()
    store.swap(name, version, _stamped(status))


def status_of(store: Store, name: str) -> Status | None:
    try:
        job = Status(**store.read_json(f"{JOBS}/{name}.json") | {"name": name})
    except TypeError:  # missing or damaged
        return None
    if job.state == "running" and job.silent:
        job = replace(job, state="stopped")
    # Should such a job still start, the request is the first thing that it reads.
    if job.state in ("waiting", "stopped") and asked_to_stop(store, job):
        job = replace(job, state="cancelled")
    return job


def statuses(store: Store) -> list[Status]:
    """Of the jobs that are running, or that ended without success."""
    names = [file.removesuffix(".json") for file in store.names(JOBS) if file.endswith(".json")]
    return [job for name in names if (job := status_of(store, name))]


def ask_to_stop(store: Store, job: Status) -> None:
    store.replace(f"{JOBS}/{job.name}.cancel", job.ticket.encode())


def asked_to_stop(store: Store, job: Status) -> bool:
    return store.read(f"{JOBS}/{job.name}.cancel") == job.ticket.encode()


def forget(store: Store, name: str, confirm: Callable[[], None] = lambda: None) -> None:
    """Never deletes what a later job wrote. `confirm` raises if there is such a job already."""
    files = [f"{JOBS}/{file}" for file in store.names(JOBS) if file.startswith(f"{name}.")]
    versions = {file: store.version(file) for file in files if not file.endswith(".draft")}
    confirm()
    store.delete_all([file for file in files if file not in versions])
    for file, version in versions.items():
        store.swap(file, version, None)
    store.prune(JOBS)
