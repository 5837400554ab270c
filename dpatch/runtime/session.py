"""Where the work runs."""

import contextlib
import sys
from collections.abc import Iterable, Iterator
from typing import Any

from dpatch.errors import InputError
from dpatch.runtime.blas import single_threaded
from dpatch.runtime.job import Job
from dpatch.runtime.runner import Runner, ThreadRunner, Watcher
from dpatch.settings import Settings


def _current_client() -> Any:
    """The user's client, unless this is itself a task, which would wait on its own worker."""
    if distributed := sys.modules.get("distributed"):
        with contextlib.suppress(ValueError):
            if not hasattr(distributed.worker.thread_state, "execution_state"):
                return distributed.default_client()
    return None


@contextlib.contextmanager
def running(
    client: Any = None, watchers: Iterable[Watcher] = (), memory: int | None = None, wait: float = 30
) -> Iterator[Runner]:
    """A runner on `client`, else on the current Dask client, else in this process."""
    client = client or _current_client()
    with single_threaded():
        if client is None:
            yield ThreadRunner(watchers, memory)
        else:
            from dpatch.runtime.cluster_runner import ClusterRunner, reporting_loss

            with reporting_loss(client):
                yield ClusterRunner(client, watchers, memory, wait)


@contextlib.contextmanager
def session(
    run: Settings,
    scheduler: str | None = None,
    workers: int | None = None,
    *,
    large: bool = False,
    watchers: Iterable[Watcher] = (),
) -> Iterator[Job]:
    """A job on the `scheduler`, or on a local cluster of `workers`, or on one for each core if the job
    is `large`. Otherwise it uses the current Dask client, or this process.
    """
    if scheduler is not None and workers is not None:
        raise InputError("--scheduler and --workers exclude each other; give one of them")
    if workers is not None and workers < 1:
        raise InputError(f"--workers cannot be {workers}; give 1 or more")
    if large and scheduler is None and workers is None and (cores := ThreadRunner().threads) > 1:
        workers = cores
    cluster: Any = contextlib.nullcontext()
    if scheduler is not None or workers:
        from dpatch.runtime import clusters

        cluster = (
            clusters.local_cluster(workers, run.memory)
            if workers
            else clusters.remote_cluster(scheduler or "")
        )
    with cluster as client, running(client, watchers, run.memory, run.wait) as runner:
        if client:
            runner.note(f"Dashboard: {clusters.dashboard_of(client)}")
        yield Job(runner, run.workdir)
