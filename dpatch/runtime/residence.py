"""Keeping each task of a repeated pass on the worker that has its data cached."""

from collections.abc import Mapping
from typing import Any

from distributed import SchedulerPlugin

# Ends the key of a resident task.
SUFFIX = "-resident"


def homes(threads: Mapping[str, int]) -> list[str]:
    """Each worker's address once for each of its threads. Task n lives at place n, counted round and round."""
    turns = range(max(threads.values(), default=0))
    return [worker for turn in turns for worker in sorted(threads) if threads[worker] > turn]


def _is_resident(key: Any) -> bool:
    return isinstance(key, str) and key.endswith(SUFFIX)


class Residence(SchedulerPlugin):
    """Makes a loose restriction mean "on that worker, whenever it can run the task".

    By itself, Dask lets any idle worker steal such a task. And a task that once found no worker at all
    waits for the one that it names, which may be dead.
    """

    name = "dpatch-residence"
    idempotent = True

    async def start(self, scheduler: Any) -> None:
        self._scheduler = scheduler

    def transition(self, key: Any, start: str, finish: str, *_: Any, **__: Any) -> None:
        if _is_resident(key) and (task := self._scheduler.tasks.get(key)):
            task.loose_restrictions = finish != "processing"
            if finish == "no-worker":
                task.worker_restrictions = None

    def log_event(self, topic: str, msg: Any) -> None:
        """The tasks of a worker that pauses may be stolen."""
        worker = self._scheduler.workers.get(topic)
        if worker and worker not in self._scheduler.running:
            for task in worker.processing:
                if _is_resident(task.key):
                    task.loose_restrictions = True
