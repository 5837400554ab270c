"""Map and reduce, with the same results on threads of this process as on a cluster."""

import concurrent.futures
import contextlib
import functools
import importlib.util
import itertools
import math
import operator
import os
import runpy
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

from dpatch.runtime.blas import single_threaded
from dpatch.runtime.cache import CACHE

T = TypeVar("T")

# Partial results are added this many at a time, in order, so no sum depends on the workers.
FAN_IN = 8

_PATIENCE = 12.0
_COMPILING = "Waiting for the first task. The first run on a machine compiles its kernels."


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


def run_task(task: Callable[..., T], cache: int, *shared: Any) -> T:
    """How every task runs, in a thread or on a worker."""
    CACHE.resize(cache)
    with single_threaded():
        return task(*shared)


class Runner(Watcher):
    """Runs tasks, which are picklable callables. If there is a `shared` value, each is called with it."""

    threads: int
    memory: int  # of the smallest worker
    worker_threads: int  # the most tasks that share one `memory`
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
        """The sum of the tasks' results, added as a tree.

        For repeated passes over cached data: with `resident`, task n of every call runs on the same worker,
        as long as the cluster's workers stay the same.
        """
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

        super().__init__(watchers)
        self.threads = int(dask.config.get("num_workers", None) or dask.system.CPU_COUNT)
        self.worker_threads = self.threads
        self.memory = min(memory or _memory_limit(), _memory_limit())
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
        coming = (self._pool.submit(run_task, task, self.cache, *arguments) for task in tasks)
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
def _memory_limit() -> int:
    """The machine's, or its container's. Dask's module for that is run alone, since its package is slow to import."""
    package = importlib.util.find_spec("distributed")
    assert package and package.origin
    return runpy.run_path(os.path.join(os.path.dirname(package.origin), "system.py"))["MEMORY_LIMIT"]


@functools.cache
def _pool(threads: int, process: int) -> concurrent.futures.ThreadPoolExecutor:
    """One for each process, since a fork does not inherit threads."""
    return concurrent.futures.ThreadPoolExecutor(threads, "dpatch")
