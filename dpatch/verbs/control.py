"""Jobs that outlive their client: handing them over, asking after them, and stopping them."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

from dpatch.errors import InputError, StoreError
from dpatch.runtime.heartbeat import Heartbeat
from dpatch.runtime.job import Job
from dpatch.runtime.runner import Runner
from dpatch.store import manifest, status
from dpatch.store.files import Store, digest
from dpatch.store.lock import LEASE_SECONDS
from dpatch.store.status import Status
from dpatch.verbs.output import Output

# Long enough to tell a job that is dead from one that is slow to answer.
_PATIENCE = 2 * LEASE_SECONDS + 2


Work = Callable[[Job], Any]


def _as_job(work: Work, workdir: str | None, runner: Runner) -> None:
    work(Job(runner, workdir))


def _hand_over(job: Job, store: Store, name: str, verb: str, work: Work) -> None:
    from dpatch.runtime.cluster_runner import ClusterRunner
    from dpatch.runtime.detached import detach

    assert isinstance(job.runner, ClusterRunner)
    detach(job.runner.client, store, name, verb, partial(_as_job, work, job.workdir), job.runner.memory)


def detach_writer(
    job: Job, store: Store, verb: str, work: Work, key: str | None = None, overwrite: bool = False
) -> None:
    """A job that changes a model. Whatever would keep it from the store is raised here, while the user still looks."""
    with job.writing(store, "model", verb, key, overwrite):
        pass
    _hand_over(job, store, status.WRITER, verb, work)


def _watched(store: Store, name: str, verb: str, work: Work, job: Job) -> None:
    with Heartbeat(store, name, verb, job.runner, None).watching():
        if failures := work(job):
            raise InputError(
                f"{len(failures)} images were unreadable; `error` in the output gives the causes"
            )


def detach_reader(job: Job, store: Store, verb: str, output: Output | Store, work: Work) -> None:
    """A job that only reads the model, and is known by the `output` that it writes.

    `work` returns the unreadable images. Any make the job fail, since it has no exit code.
    """
    if isinstance(output, Store):
        folder, _, name = output.url.rpartition("/")
        output = Output(Store(folder), name)
    if output.is_stream:
        raise InputError(f"a detached job cannot write to {output}; give a file")
    name, verb = f"{verb}-{digest(str(output))[:12]}", f"{verb} -o {output}"
    if (other := status.status_of(store, name)) and other.alive and not other.silent:
        raise StoreError(f"another job is writing {output}; wait for it, or stop it with `dpatch cancel`")
    job.runner.reach([output.folder.url, store.url], writable=True)
    _hand_over(job, store, name, verb, partial(_watched, store, name, verb, work))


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
