"""Starting a cluster on this machine, and connecting to one elsewhere."""

import contextlib
import logging
import warnings
from collections.abc import Iterator
from typing import Any

import dask.config
from distributed import Client, LocalCluster, Security
from distributed.utils import silence_logging_cmgr

from dpatch.errors import ClusterError

_CONNECT_SECONDS = 10

_CONFIG = {
    # Dask's own allocator setting returns every array to the system, and paying for fresh pages is slow.
    "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": 64 * 2**20,
    "distributed.nanny.pre-spawn-environ.MALLOC_MMAP_THRESHOLD_": 8 * 2**20,
    "distributed.worker.profile.enabled": False,
    "distributed.admin.large-graph-warning-threshold": "1GB",
    # The dashboard has no login, so it gets no route that leads on to another port.
    "distributed.scheduler.http.routes": [
        f"distributed.http.{route}" for route in ("scheduler.info", "scheduler.json", "health", "statics")
    ],
}


@contextlib.contextmanager
def local_cluster(workers: int, memory: int | None = None) -> Iterator[Any]:
    """A client of `workers` processes with one thread each.

    Whoever reaches a Dask port can run code, so all ports are on loopback and take only a certificate
    that is made for this cluster and never leaves its processes.
    """
    with dask.config.set(_CONFIG):
        with warnings.catch_warnings():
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
        with cluster, Client(cluster) as client:
            yield client


@contextlib.contextmanager
def remote_cluster(address: str) -> Iterator[Any]:
    """A client of a running scheduler. TLS comes from Dask's own configuration."""
    try:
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


def dashboard_of(client: Any) -> str:
    """Dask's own link names the scheduler's public address even where the dashboard does not listen on it."""
    host, port = client.run_on_scheduler(
        lambda dask_scheduler: (dask_scheduler.http_server.address, dask_scheduler.http_server.port)
    )
    if host == "127.0.0.1" and host not in client.scheduler.address:
        return f"http://{host}:{port}/status, on the scheduler's own machine"
    return client.dashboard_link
