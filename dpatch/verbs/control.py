"""Jobs that outlive their client: handing them over, asking after them, and stopping them."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

from dpatch.errors import InputError, StoreError
from dpatch.runtime import jobs
from dpatch.runtime.heartbeat import Heartbeat
from dpatch.runtime.runner import Runner
from dpatch.store import manifest, status
from dpatch.store.files import Store, digest
from dpatch.store.lock import LEASE_SECONDS
from dpatch.store.status import Status
from dpatch.verbs.fit import Training, fit
from dpatch.verbs.output import is_stream

# Long enough to tell a job that is dead from one that is slow to answer.
_PATIENCE = 2 * LEASE_SECONDS + 2


def _hand_over(runner: Runner, store: Store, name: str, verb: str, job: Callable[[Runner], Any]) -> None:
    from dpatch.runtime.cluster_runner import ClusterRunner
    from dpatch.runtime.detached import detach

    assert isinstance(runner, ClusterRunner)
    detach(runner.client, store, name, verb, job, runner.memory)


def detach_fit(runner: Runner, training: Training, store: Store, overwrite: bool) -> None:
    """Whatever would stop the job at its start is raised here, while the user still looks."""
    runner.reach(training.source.places())
    with jobs.writing(store, "model", "fit", runner, training.key, overwrite):
        training.plan().refuse_if_too_large(store, runner.memory)
    _hand_over(
        runner, store, status.WRITER, "fit", partial(fit, training=training, store=store, overwrite=overwrite)
    )


def _watched(store: Store, name: str, verb: str, job: Callable[[Runner], Any], runner: Runner) -> None:
    with Heartbeat(store, name, verb, runner, None).watching():
        job(runner)


def detach_reader(runner: Runner, store: Store, verb: str, output: str, job: Callable[[Runner], Any]) -> None:
    """A job that only reads the model, and is known by the `output` that it writes."""
    if is_stream(output):
        raise InputError(f"a detached job cannot write to {output}; give a file")
    name, verb = f"{verb}-{digest(output)[:12]}", f"{verb} -o {output}"
    if (other := status.status_of(store, name)) and other.alive and not other.silent:
        raise StoreError(f"another job is writing {output}; wait for it, or stop it with `dpatch cancel`")
    runner.reach([store.url], writable=True)
    _hand_over(runner, store, name, verb, partial(_watched, store, name, verb, job))


def job_states(store: Store) -> tuple[bool, list[Status]]:
    """Whether the store has a finished generation, and its jobs that run or did not succeed."""
    # In this order, a job that ends in between counts as finished, not as vanished.
    found = status.statuses(store)
    try:
        finished = manifest.read_root(store)[1] is not None
    except StoreError:
        if any(job.name == status.WRITER for job in found):  # It may be replacing what is damaged.
            return False, found
        raise
    if finished and not store.exists(manifest.WORK):
        # This writer died after its last step.
        found = [job for job in found if (job.name, job.state) != (status.WRITER, "stopped")]
    return finished, found


def cancel(store: Store) -> tuple[list[Status], list[Status]]:
    """Ask every job to stop. Returns those that were asked, and those that have not answered yet.

    With no job to stop, it clears the reports of those that failed or were cancelled.
    """
    found = job_states(store)[1]
    # A stopped job may still lie in a cluster's queue.
    asked = left = [job for job in found if job.alive or job.state == "stopped"]
    for job in found:
        if job in asked:
            status.ask_to_stop(store, job)
        elif not asked:
            status.forget(store, job.name)
    deadline, tickets = time.monotonic() + _PATIENCE, {job.ticket for job in asked}
    while left and time.monotonic() < deadline:
        time.sleep(0.2)
        left = [job for job in status.statuses(store) if job.alive and job.ticket in tickets]
    return asked, left
