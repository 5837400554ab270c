"""Keeping BLAS and OpenMP to one thread while dpatch works, and giving the caller's setting back.

Tasks are the unit of parallelism. BLAS threads would fight them, and change the order of sums.
"""

import contextlib
import os
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import scipy.linalg  # noqa: F401  It brings a BLAS of its own, which must be found too.
import threadpoolctl

_LIBRARIES = threadpoolctl.ThreadpoolController()


class _ProcessLimit:
    """Set by the first thread that enters, and lifted by the last that leaves."""

    def __init__(self) -> None:
        self._lock, self._users, self._limit = threading.Lock(), 0, contextlib.ExitStack()
        # threadpoolctl lets only the thread that limited OpenBLAS restore it.
        self._setter = ThreadPoolExecutor(1, "dpatch-blas")

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._setter.submit(lambda: self._limit.enter_context(_LIBRARIES.limit(limits=1))).result()
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._setter.submit(self._limit.close).result()


_PROCESS_LIMIT = _ProcessLimit()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_PROCESS_LIMIT.__init__)  # type: ignore[misc]


@contextlib.contextmanager
def single_threaded() -> Iterator[None]:
    """Some libraries have one limit for the process, and others one for each thread."""
    with _PROCESS_LIMIT, _LIBRARIES.limit(limits=1):
        yield
