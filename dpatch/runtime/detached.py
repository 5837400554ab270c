"""A job as one task that submits the others, so that it outlives its client."""

import secrets
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from distributed import Reschedule, fire_and_forget, get_worker, worker_client

from dpatch.errors import ClusterError
from dpatch.runtime.heartbeat import ended_by
from dpatch.runtime.runner import Runner
from dpatch.runtime.session import running
from dpatch.store import lock, status
from dpatch.store.files import Store

Job = Callable[[Runner], Any]

_HANDOVER_SECONDS = 120.0


def _still_wanted(store: Store, submitted: status.Status) -> status.Status | None:
    """The job's status, unless it has succeeded, was cancelled, or a later job took its place."""
    now = status.status_of(store, submitted.name)
    return now if now and now.ticket == submitted.ticket and now.state != "cancelled" else None


def _drive(store: Store, submitted: status.Status, job: Job, memory: int | None) -> None:
    """If its worker goes, the scheduler starts this again on another, and the job resumes."""
    worker, deadline = get_worker(), time.monotonic() + _HANDOVER_SECONDS
    while _still_wanted(store, submitted):
        try:
            with worker_client() as client, running(client, memory=memory) as runner:
                runner.ticket = submitted.ticket
                job(runner)
            return status.forget(store, submitted.name) if _still_wanted(store, submitted) else None
        except Exception as error:
            if worker.status.name.startswith("clos"):
                if now := _still_wanted(store, submitted):
                    status.report(store, replace(now, state="waiting", message="its worker was shut down"))
                raise Reschedule from None
            # The worker that ran this job before may take a while to exit.
            if not isinstance(error, lock.Busy) or time.monotonic() > deadline:
                if now := _still_wanted(store, submitted):
                    status.report(store, ended_by(now, error))
                return
            time.sleep(1)


def detach(client: Any, store: Store, name: str, verb: str, job: Job, memory: int | None = None) -> None:
    """Returns once the scheduler holds the job."""
    submitted = status.Status(name, verb, "waiting", ticket=secrets.token_hex(8))
    status.report(store, submitted)
    try:
        driver = client.submit(
            _drive,
            store,
            submitted,
            job,
            memory,
            key=f"dpatch-{verb.split()[0]}-0{submitted.ticket}",
            priority=10,
        )
        fire_and_forget(driver)
        _await_receipt(client, driver)
    except BaseException:
        status.forget(store, name)
        raise
    if (now := status.status_of(store, name)) and now.ticket != submitted.ticket:
        raise lock.busy(store)


def _await_receipt(client: Any, driver: Any) -> None:
    """Submissions travel in the background, and the client's exit would drop them."""

    def is_kept(key: str, dask_scheduler: Any) -> bool:
        task = dask_scheduler.tasks.get(key)
        return task is not None and any(one.client_key == "fire-and-forget" for one in task.who_wants or ())

    while not driver.done() and not client.run_on_scheduler(is_kept, driver.key):
        time.sleep(0.05)
    if driver.status in ("error", "cancelled"):
        raise ClusterError(
            f"the cluster could not start the job ({driver.exception()}); see the workers' logs"
        )
