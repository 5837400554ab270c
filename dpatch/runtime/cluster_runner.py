"""Map and reduce as tasks of a Dask cluster, whose workers come and go."""

import asyncio
import concurrent.futures
import contextlib
import functools
import itertools
import operator
import queue
import secrets
import time
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

from distributed.comm import CommClosedError
from distributed.protocol import pickle
from distributed.scheduler import KilledWorker

from dpatch.errors import ClusterError, DpatchError
from dpatch.runtime import preflight, residence
from dpatch.runtime.runner import Runner, Watcher, run_task, tree

T = TypeVar("T")

_LOST = "the connection to the scheduler was lost; run the same command again to resume"
_NO_WORKERS = "The cluster has no workers now. The job goes on when one joins."
_PAUSED = (
    "Dask has paused the job's workers, which are near their memory limit. "
    "The job goes on when one resumes; if none does, restart them with more memory."
)
_HEADCOUNT_SECONDS = 3.0


def _sum(*parts: T) -> T:
    return functools.reduce(operator.add, parts)


def _unpickle(pickled: bytes, edition: str) -> Any:
    """A worker that joined in mid-job has not been checked, and another Python's bytecode could crash it."""
    preflight.require_edition(edition)
    return pickle.loads(pickled)


def _run(task: bytes, cache: int, edition: str, *shared: Any) -> Any:
    return run_task(_unpickle(task, edition), cache, *shared)


def _key(stage: str) -> str:
    """The dashboard cuts a key at a dash before anything that may be a hash, as it takes "codebook" to be."""
    return f"{stage.replace('-', '_')}-0{secrets.token_hex(8)}"


@contextlib.contextmanager
def reporting_loss(client: Any) -> Iterator[None]:
    """Dask has many ways to say that its scheduler is gone."""
    try:
        yield
    except DpatchError:
        raise
    except (Exception, asyncio.CancelledError) as error:
        is_lost = isinstance(
            error, concurrent.futures.CancelledError | asyncio.CancelledError | CommClosedError
        )
        if is_lost or client.status != "running":
            raise ClusterError(_LOST) from None
        raise


class ClusterRunner(Runner):
    def __init__(
        self, client: Any, watchers: Iterable[Watcher] = (), memory: int | None = None, wait: float = 30
    ) -> None:
        super().__init__(watchers)
        self.client, self._counted, self._has_residence = client, time.monotonic(), False
        workers = preflight.workers(client, wait, self.note)
        self.threads = max(sum(worker["nthreads"] for worker in workers), 1)
        self.worker_threads = max((worker["nthreads"] for worker in workers), default=1)
        limits = [worker["memory_limit"] for worker in workers if worker["memory_limit"]]
        self.memory = min([*limits, *([memory] if memory else [])], default=4 * 2**30)

    def reach(self, paths: Iterable[str], *, writable: bool = False, mend: str = "") -> None:
        with reporting_loss(self.client):
            preflight.check_paths(self.client, list(paths), writable, mend)

    def map(
        self, stage: str, tasks: Sequence[Callable[..., T]], shared: Any = None, *, quiet: bool = False
    ) -> list[T]:
        with _Stage(self, stage, len(tasks), quiet).open() as work:
            return work.results(list(work.submitted(tasks, shared)))

    def reduce(
        self,
        stage: str,
        tasks: Sequence[Callable[..., T]],
        shared: Any = None,
        *,
        quiet: bool = False,
        resident: bool = False,
    ) -> T:
        with _Stage(self, stage, len(tasks), quiet).open() as work:
            parts = work.submitted(tasks, shared, self._homes() if resident else ())
            # A few small results come quicker without a task that adds them.
            if len(tasks) <= 4:
                return _sum(*work.results(list(parts)))
            return work.results([tree(parts, len(tasks), work.summed)])[0]

    def _homes(self) -> list[str]:
        if not self._has_residence:
            self.client.register_plugin(residence.Residence())
            self._has_residence = True
        return residence.homes(self.client.nthreads())

    def _waiting(self, since: float, done: int) -> None:
        if self.client.status != "running":
            raise ClusterError(_LOST)
        self.check()
        if time.monotonic() - max(self._counted, since) > _HEADCOUNT_SECONDS:
            self._counted, workers = time.monotonic(), self.client.scheduler_info(n_workers=-1)["workers"]
            if not workers:
                return self.note(_NO_WORKERS)
            self.threads = sum(worker["nthreads"] for worker in workers.values())
            self._told.discard(_NO_WORKERS)
            if self._is_paused(workers):
                return self.note(_PAUSED)
            self._told.discard(_PAUSED)
            super()._waiting(since, done)

    def _is_paused(self, workers: dict[str, Any]) -> bool:
        """Whether all workers are paused, or all that have tasks: Dask does not steal a worker's last."""
        paused = {address for address, worker in workers.items() if worker["status"] == "paused"}
        if not paused:
            return False
        busy = {address for address, keys in self.client.processing().items() if keys}
        return (busy or workers.keys()) <= paused


class _Stage:
    """The tasks of one map or reduce, while they are on the cluster."""

    def __init__(self, runner: ClusterRunner, name: str, total: int, quiet: bool) -> None:
        self._runner, self._client, self._name = runner, runner.client, name
        self._total, self._quiet, self._done, self._started = total, quiet, 0, time.monotonic()
        self._running: dict[str, Any] = {}
        self._sums: weakref.WeakSet[Any] = weakref.WeakSet()
        self._finished: queue.SimpleQueue[str] = queue.SimpleQueue()

    @contextlib.contextmanager
    def open(self) -> Iterator["_Stage"]:
        try:
            with reporting_loss(self._client):
                self._report()
                yield self
        except KilledWorker:
            raise ClusterError(
                f"a task of {self._name} killed its worker again and again; "
                "give workers more memory, and run again"
            ) from None
        finally:
            if self._running and self._client.status == "running":
                # Not `cancel`: on meeting a sum that only another sum wants, the scheduler drops the client.
                for future in [*self._sums, *self._running.values()]:
                    future.release()

    def summed(self, parts: Iterator[Any]) -> Any:
        future = self._client.submit(_sum, *parts, key=_key(f"{self._name}-sum"), priority=1)
        self._sums.add(future)
        return future

    def submitted(
        self, tasks: Sequence[Callable[..., Any]], shared: Any, homes: Sequence[str] = ()
    ) -> Iterator[Any]:
        """The tasks' futures, each submitted when it is asked for, to the `homes` in turn if there are any."""
        arguments, edition, finished = [], preflight.edition(), self._finished
        if shared is not None and len(tasks) > 2:
            # As a task and not scattered, it is sent once and still outlives a worker.
            key = _key(f"{self._name}-input")
            arguments = [self._client.submit(_unpickle, pickle.dumps(shared), edition, key=key)]
        for task, home in zip(tasks, itertools.cycle(homes or [""])):
            # Tasks may carry the user's arrays, so the scheduler gets only so many at once.
            self._wait_until(8 * self._runner.threads + 8)
            future = self._client.submit(
                _run,
                pickle.dumps(task if arguments or shared is None else functools.partial(task, shared)),
                self._runner.cache,
                edition,
                *arguments,
                key=_key(self._name) + (residence.SUFFIX if home else ""),
                retries=1,
                workers=[home] if home else None,
                allow_other_workers=bool(home),
            )
            self._running[future.key] = future
            future.add_done_callback(lambda ended: finished.put(ended.key))
            yield future

    def results(self, futures: list[Any]) -> list[Any]:
        self._wait_until(0)
        return self._fetch(futures)

    def _fetch(self, futures: list[Any]) -> list[Any]:
        """A result that died with its worker is computed again, so this too may take long."""

        async def gather() -> list[Any]:
            return await self._client.gather(futures, asynchronous=True)

        coming = asyncio.run_coroutine_threadsafe(gather(), self._client.loop.asyncio_loop)
        try:
            while not concurrent.futures.wait([coming], timeout=0.2).done:
                self._runner._waiting(self._started, self._done)
            return coming.result()
        finally:
            coming.cancel()

    def _wait_until(self, left: int) -> None:
        while len(self._running) > left:
            self._runner.check()
            try:
                future = self._running.pop(self._finished.get(timeout=0.2))
            except queue.Empty:
                self._runner._waiting(self._started, self._done)
                continue
            if future.status != "finished":
                self._fetch([future])
            self._done += 1
            self._report()

    def _report(self) -> None:
        if not self._quiet:
            self._runner.progress(self._name, self._done, self._total)
