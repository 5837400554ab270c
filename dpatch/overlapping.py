"""Calls that wait on storage, several at a time."""

import itertools
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

_THREADS = 16
_BATCH = 1024


def batches(items: Iterable[T], size: int) -> Iterator[list[T]]:
    rest = iter(items)
    while batch := list(itertools.islice(rest, size)):
        yield batch


def in_parallel(function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """`map` for calls that wait on storage. It holds one batch at a time, and gives the results in any order.

    Finalizers call this too. So it uses no executor, whose lock the interrupted thread may hold, and starts no
    thread once the program is exiting.
    """

    def work(share: list[T], results: Future[list[R]]) -> None:
        try:
            results.set_result([function(item) for item in share])
        except BaseException as error:
            results.set_exception(error)

    for batch in batches(items, _BATCH):
        if len(batch) == 1 or not threading.main_thread().is_alive():
            yield from map(function, batch)
            continue
        futures = [Future[list[R]]() for _ in batch[:_THREADS]]
        threads = [
            threading.Thread(target=work, args=(batch[start::_THREADS], future))
            for start, future in enumerate(futures)
        ]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        for future in futures:
            yield from future.result()


def side_by_side(function: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """As `in_parallel`, in order."""
    results = dict(in_parallel(lambda numbered: (numbered[0], function(numbered[1])), enumerate(items)))
    return [results[number] for number in range(len(results))]
