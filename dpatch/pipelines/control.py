"""Jobs that outlive their client: handing them over, asking after them, and stopping them."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

from dpatch.errors import StoreError
from dpatch.pipelines.fit import Training, fit
from dpatch.runtime import jobs
from dpatch.runtime.runner import ClusterRunner, Runner
from dpatch.store import manifest, status
from dpatch.store.files import Store, digest
from dpatch.store.status import Status

_PATIENCE = 30.0


def _hand_over(runner: Runner, store: Store, name: str, verb: str, job: Callable[[Runner], Any]) -> None:
    assert isinstance(runner, ClusterRunner)
    jobs.detach(runner.client, store, name, verb, job, runner.memory)


def detach_fit(runner: Runner, training: Training, store: Store, overwrite: bool) -> None:
    """Whatever would stop the job at its start is raised here, while the user still looks."""
    runner.reach(training.source.places())
    with jobs.writing(store, "model", "fit", runner, training.key, overwrite):
        training.plan().refuse_if_too_large(store, runner.memory)
    _hand_over(
        runner, store, status.WRITER, "fit", partial(fit, training=training, store=store, overwrite=overwrite)
    )


def _watched(store: Store, first: Status, job: Callable[[Runner], Any], runner: Runner) -> None:
    with jobs.Heartbeat(store, first, None).watching(runner):
        job(runner)


def detach_reader(runner: Runner, store: Store, verb: str, output: str, job: Callable[[Runner], Any]) -> None:
    """A job that only reads the model, and is known by the `output` that it writes."""
    first = Status(f"{verb}-{digest(output)[:12]}", f"{verb} -o {output}")
    if any(other.name == first.name and other.state == "running" for other in status.statuses(store)):
        raise StoreError(f"another job is writing {output}; wait for it, or stop it with `dpatch cancel`")
    runner.reach([store.url], writable=True)
    _hand_over(runner, store, first.name, first.verb, partial(_watched, store, first, job))


def job_states(store: Store) -> tuple[bool, list[Status]]:
    """Whether the store has a finished generation, and its jobs that run or did not succeed."""
    # In this order, a job that ends in between counts as finished, not as vanished.
    found = status.statuses(store)
    if found and not manifest.is_store(store):
        return False, found
    return manifest.read_root(store)[1] is not None, found


def cancel(store: Store) -> tuple[list[Status], list[Status]]:
    """Ask every live job to stop. Returns those that were asked, and those that have not answered yet."""
    asked = left = [job for job in job_states(store)[1] if job.alive]
    for job in asked:
        status.ask_to_stop(store, job.name)
    deadline = time.monotonic() + _PATIENCE
    while any(job.state == "running" for job in left) and time.monotonic() < deadline:
        time.sleep(0.2)
        left = [job for job in status.statuses(store) if job.alive]
    return asked, left
