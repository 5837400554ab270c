"""Map and reduce, with the same results on threads of this process as on a cluster."""

import concurrent.futures
import contextlib
import functools
import itertools
import math
import operator
import os
import sys
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

import threadpoolctl

from dpatch.runtime.cache import CACHE

T = TypeVar("T")

# Partial results are added this many at a time, in order, so no sum depends on the workers.
FAN_IN = 8

_PATIENCE = 12.0
_COMPILING = (
    "Waiting for the first task. The first run on a machine compiles its kernels, "
    "which takes about two minutes for a neighbour graph."
)


class Watcher:
    """Hears how a job goes."""

    def progress(self, stage: str, done: int, total: int) -> None:
        """A `total` of 0 is not known beforehand."""

    def note(self, text: str) -> None:
        pass

    def check(self) -> None:
        """Called while the job waits. Raises to stop it."""


def cache_for(memory: int) -> int:
    """What a worker with this much memory may keep between tasks."""
    return min(memory // 5, 3 * 2**30)


def bundles(items: Sequence[T], weights: Iterable[float], target: float) -> list[list[T]]:
    """Consecutive items in groups that weigh at most `target`, or hold one item."""
    groups: list[list[T]] = []
    load = math.inf
    for item, weight in zip(items, weights, strict=True):
        if load + weight > target:
            groups.append([])
            load = 0
        groups[-1].append(item)
        load += weight
    return groups


def tree(items: Iterator[T], count: int, add: Callable[[Iterator[T]], T]) -> T:
    def level(below: Iterator[T], groups: int) -> Iterator[T]:
        return (add(itertools.islice(below, FAN_IN)) for _ in range(groups))

    while count > 1:
        count = math.ceil(count / FAN_IN)
        items = level(items, count)
    return next(items)


def _run(task: Callable[..., T], cache: int, *shared: Any) -> T:
    CACHE.limit = cache
    return task(*shared)


class Runner(Watcher):
    """Runs tasks, which are picklable callables. If there is a `shared` value, each is called with it."""

    threads: int
    memory: int  # of the smallest worker
    ticket: str | None = None  # of a detached job

    def __init__(self, watchers: Iterable[Watcher] = ()) -> None:
        self.watchers = list(watchers)
        self._told: set[str] = set()

    @property
    def cache(self) -> int:
        return cache_for(self.memory)

    def map(
        self, stage: str, tasks: Sequence[Callable[..., T]], shared: Any = None, *, quiet: bool = False
    ) -> list[T]:
        raise NotImplementedError

    def reduce(
        self,
        stage: str,
        tasks: Sequence[Callable[..., T]],
        shared: Any = None,
        *,
        quiet: bool = False,
        resident: bool = False,
    ) -> T:
        """The sum of the tasks' results, added as a tree."""
        raise NotImplementedError

    def reach(self, paths: Iterable[str], *, writable: bool = False, mend: str = "") -> None:
        """Raises ClusterError unless every worker can use the paths."""

    def progress(self, stage: str, done: int, total: int) -> None:
        for watcher in self.watchers:
            watcher.progress(stage, done, total)

    def note(self, text: str) -> None:
        if text not in self._told:
            self._told.add(text)
            for watcher in self.watchers:
                watcher.note(text)

    def check(self) -> None:
        for watcher in self.watchers:
            watcher.check()

    def _waiting(self, since: float, done: int) -> None:
        self.check()
        if not done and time.monotonic() - since > _PATIENCE:
            self.note(_COMPILING)


class ThreadRunner(Runner):
    """The kernels release the GIL, so threads use all cores. Dask's setting `num_workers` limits them."""

    def __init__(self, watchers: Iterable[Watcher] = (), memory: int | None = None) -> None:
        import dask.config
        import dask.system
        import psutil

        super().__init__(watchers)
        self.threads = int(dask.config.get("num_workers", None) or dask.system.CPU_COUNT)
        self.memory = memory or psutil.virtual_memory().total
        self._pool = _pool(self.threads, os.getpid())

    def map(
        self, stage: str, tasks: Sequence[Callable[..., T]], shared: Any = None, *, quiet: bool = False
    ) -> list[T]:
        return list(self._results(stage, tasks, shared, quiet))

    def reduce(
        self,
        stage: str,
        tasks: Sequence[Callable[..., T]],
        shared: Any = None,
        *,
        quiet: bool = False,
        resident: bool = False,
    ) -> T:
        with contextlib.closing(self._results(stage, tasks, shared, quiet)) as results:
            return tree(results, len(tasks), functools.partial(functools.reduce, operator.add))

    def _results(self, stage: str, tasks: Sequence[Callable[..., T]], shared: Any, quiet: bool) -> Any:
        """In order, and never far ahead of the consumer."""
        arguments = () if shared is None else (shared,)
        coming = (self._pool.submit(_run, task, self.cache, *arguments) for task in tasks)
        running, started = deque(itertools.islice(coming, 2 * self.threads)), time.monotonic()
        try:
            if not quiet:
                self.progress(stage, 0, len(tasks))
            for done in range(len(tasks)):
                self.check()
                while not concurrent.futures.wait([running[0]], timeout=0.2).done:
                    self._waiting(started, done)
                result = running.popleft().result()
                running.extend(itertools.islice(coming, 1))
                if not quiet:
                    self.progress(stage, done + 1, len(tasks))
                yield result
        finally:
            # Nothing may write once the job has given up its lock.
            concurrent.futures.wait([future for future in running if not future.cancel()])


@functools.cache
def _pool(threads: int, process: int) -> concurrent.futures.ThreadPoolExecutor:
    """One for each process, since a fork does not inherit threads."""
    return concurrent.futures.ThreadPoolExecutor(threads, "dpatch")


def _current_client() -> Any:
    """The user's client, unless this is itself a task, which would wait on its own worker."""
    if distributed := sys.modules.get("distributed"):
        with contextlib.suppress(ValueError):
            if not hasattr(distributed.worker.thread_state, "execution_state"):
                return distributed.default_client()
    return None


@functools.cache
def _thread_pools() -> Any:
    import scipy.linalg  # noqa: F401  It brings a BLAS of its own, which must be found too.

    return threadpoolctl.ThreadpoolController()


@contextlib.contextmanager
def running(
    client: Any = None, watchers: Iterable[Watcher] = (), memory: int | None = None, wait: float = 30
) -> Iterator[Runner]:
    """A runner on `client`, else on the current Dask client, else in this process."""
    client = client or _current_client()
    # Tasks are the unit of parallelism. BLAS threads would fight them, and change the order of sums.
    with _thread_pools().limit(limits=1):
        if client is None:
            yield ThreadRunner(watchers, memory)
        else:
            from dpatch.runtime.cluster_runner import ClusterRunner, reporting_loss

            with reporting_loss(client):
                yield ClusterRunner(client, watchers, memory, wait)
