"""Starting a cluster on this machine, and connecting to one elsewhere."""

import contextlib
import logging
import signal
import threading
import warnings
from collections.abc import Iterator
from multiprocessing import resource_tracker
from typing import Any

import dask.config
from distributed import Client, LocalCluster, Security
from distributed.gc import disable_gc_diagnosis
from distributed.utils import silence_logging_cmgr
from distributed.versions import VersionMismatchWarning

from dpatch.errors import ClusterError

_CONNECT_SECONDS = 10

_CONFIG = {
    # Dask's own allocator setting returns every array to the system, and paying for fresh pages is slow.
    "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": 64 * 2**20,
    "distributed.nanny.pre-spawn-environ.MALLOC_MMAP_THRESHOLD_": 8 * 2**20,
    "distributed.worker.profile.enabled": False,
    # These two would wake every process up to 50 times a second, on cores that the tasks have to share.
    "distributed.admin.tick.interval": "500ms",
    "distributed.worker.memory.monitor-interval": "200ms",
    "distributed.admin.large-graph-warning-threshold": "1GB",
    # By default each connection keeps its last 1,000 messages, with the tasks in them.
    "distributed.admin.low-level-log-length": 10,
    # The dashboard has no login. So it gets no route that leads on to another port, and neither the pages of
    # logs and tasks nor the list of exceptions, which name files and labels. deploy/dask.yaml does the same.
    "distributed.scheduler.http.routes": [
        f"distributed.http.{route}" for route in ("scheduler.json", "health", "statics")
    ],
    "distributed.diagnostics.erred-tasks.max-history": 0,
}


@contextlib.contextmanager
def _shielded_from_ctrl_c() -> Iterator[None]:
    """A terminal signals the workers too, but only the client should answer, by closing the cluster.

    Threads that start in here block the signal for good, and pass that on to the processes that they start.
    A first Ctrl-C takes effect on leaving, when there is a cluster to close.
    """
    if not hasattr(signal, "pthread_sigmask"):
        yield
        return

    def postpone(*_: object) -> None:
        signal.signal(signal.SIGINT, handler)
        on_exit.callback(signal.raise_signal, signal.SIGINT)

    resource_tracker.ensure_running()  # It unblocks the signal in the thread that starts it.
    with contextlib.ExitStack() as on_exit, contextlib.ExitStack() as restore:
        if threading.current_thread() is threading.main_thread():
            handler = signal.signal(signal.SIGINT, postpone)
            restore.callback(signal.signal, signal.SIGINT, handler)
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        restore.callback(signal.pthread_sigmask, signal.SIG_SETMASK, mask)
        yield


@contextlib.contextmanager
def local_cluster(workers: int, memory: int | None = None) -> Iterator[Any]:
    """A client of `workers` processes with one thread each.

    Whoever reaches a Dask port can run code, so all ports are on loopback and take only a certificate
    that is made for this cluster and never leaves its processes.
    """
    with dask.config.set(_CONFIG), contextlib.ExitStack() as stack:
        with _shielded_from_ctrl_c(), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Port .* is already in use")
            cluster = LocalCluster(
                n_workers=workers,
                threads_per_worker=1,
                memory_limit=memory or "auto",
                host="127.0.0.1",
                protocol="tls://",
                security=Security.temporary(),
                dashboard_address="127.0.0.1:8787",
                silence_logs=logging.CRITICAL,
            )
            client = stack.enter_context(Client(stack.enter_context(cluster)))
            disable_gc_diagnosis(
                force=True
            )  # Its callback would swallow a Ctrl-C that falls in a collection.
        yield client


@contextlib.contextmanager
def remote_cluster(address: str) -> Iterator[Any]:
    """A client of a running scheduler. TLS comes from Dask's own configuration."""
    try:
        # The checks before a job say in one line what Dask would in a table.
        with warnings.catch_warnings(action="ignore", category=VersionMismatchWarning):
            client = Client(address, timeout=_CONNECT_SECONDS)
    except (OSError, ValueError, RuntimeError, TypeError, AssertionError) as error:
        cause = str(error.__cause__ or error).splitlines() or [type(error).__name__]
        raise ClusterError(
            f"cannot reach a scheduler at {address} ({cause[0]}); "
            "check that it runs, its address, and Dask's TLS settings"
        ) from None
    # Dask logs tracebacks for a lost connection, which the job reports in one line.
    with silence_logging_cmgr(logging.CRITICAL), client:
        yield client


def _http_address(dask_scheduler: Any) -> tuple[str, int]:
    return dask_scheduler.http_server.address, dask_scheduler.http_server.port


def dashboard_of(client: Any) -> str:
    """Dask's own link names the scheduler's public address even where the dashboard does not listen on it."""
    host, port = client.run_on_scheduler(_http_address)
    if host == "127.0.0.1" and host not in client.scheduler.address:
        return f"http://{host}:{port}/status, on the scheduler's own machine"
    return client.dashboard_link
