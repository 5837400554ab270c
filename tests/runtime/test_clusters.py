"""The local cluster: closed to others, and with the same sums as threads."""

import ipaddress
import operator
import os
import socket
import ssl
import sys
import time
from functools import partial

import numba
import numpy as np
import psutil
import pytest
from distributed import Client, Security

from dpatch.errors import ClusterError
from dpatch.runtime import preflight
from dpatch.runtime.runner import ThreadRunner
from dpatch.runtime.session import session
from dpatch.settings import Settings
from tests.clusters import listening, until


@pytest.fixture(scope="module")
def runner():
    def sockets():
        return listening([psutil.Process(), *psutil.Process().children(recursive=True)])

    before = sockets()
    # What the command line does for a large job without options, on a machine of two cores.
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("dask.system.CPU_COUNT", 2)
        with session(Settings(), large=True) as job:
            job.runner.sockets = sockets() - before
            yield job.runner


def test_everything_listens_on_loopback(runner):
    dashboard = runner.client.cluster.scheduler.http_server.port
    assert dashboard in {port for _, port in runner.sockets}
    assert len(runner.sockets) >= 6  # scheduler, dashboard, and two workers with their nannies
    assert all(ipaddress.ip_address(host).is_loopback for host, _ in runner.sockets)


def test_a_cluster_leaves_numbas_threads_alone(runner):
    # Dask sets its workers' variables in this process too. Once Numba's threads run, it could compile no more.
    numba.get_num_threads()
    assert numba.njit(lambda: 1)() == 1 and "NUMBA_NUM_THREADS" not in os.environ


def test_a_client_without_the_certificate_is_refused(runner):
    with pytest.raises((OSError, RuntimeError)):
        Client(runner.client.scheduler.address, security=Security.temporary(), timeout=1)

    # This client trusts any server, so it is the server that hangs up, before Dask's greeting.
    trusting = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    trusting.check_hostname, trusting.verify_mode = False, ssl.CERT_NONE
    workers = runner.client.scheduler_info()["workers"]
    for address in [runner.client.scheduler.address, *workers, *(own["nanny"] for own in workers.values())]:
        assert address.startswith("tls://127.0.0.1:")
        try:
            with (
                socket.create_connection(("127.0.0.1", int(address.rsplit(":", 1)[1])), 60) as plain,
                trusting.wrap_socket(plain) as stranger,
            ):
                greeting = stranger.recv(1)
        except (ssl.SSLError, ConnectionError):
            greeting = b""
        assert greeting == b""


@pytest.mark.parametrize("count", [1, 2, 4, 5, 9, 70])
def test_threads_and_workers_add_in_the_same_order(runner, count):
    rng = np.random.default_rng(count)
    parts = (rng.normal(size=(count, 50)) * 10.0 ** rng.integers(-6, 6, (count, 50))).astype(np.float32)
    tasks = [partial(operator.mul, part) for part in parts]
    total = ThreadRunner().reduce("add-parts", tasks, 2)
    np.testing.assert_array_equal(runner.reduce("add-parts", tasks, 2), total)
    np.testing.assert_allclose(total, 2 * parts.sum(axis=0, dtype=np.float64), atol=5)
    np.testing.assert_array_equal(runner.map("double-parts", tasks, 2), 2 * parts)


def test_a_tasks_error_reaches_the_caller(runner):
    tasks = [partial(operator.truediv, 1, number) for number in range(-9, 9)]
    for own in (runner, ThreadRunner()):
        with pytest.raises(ZeroDivisionError):
            own.reduce("divide", tasks)


def test_a_failed_sum_stops_its_tasks_and_keeps_the_connection(runner):
    tasks = [partial(time.sleep, 0.3)] * 30
    tasks[12] = partial(operator.truediv, 1, 0)
    with pytest.raises(ZeroDivisionError):
        runner.reduce("fail", [partial(int)] * 4 + tasks)
    assert runner.map("count", [int]) == [0]
    until(lambda: not any(runner.client.processing().values()))


class Explosive:
    def __reduce__(self):
        return operator.truediv, (1, 0)


@pytest.mark.parametrize("count", [1, 3])
def test_a_worker_that_joins_late_with_another_dpatch_or_python_unpickles_nothing(runner, monkeypatch, count):
    assert f"Python {sys.version_info.major}.{sys.version_info.minor}" in preflight.edition()
    monkeypatch.setattr("dpatch.runtime.preflight.edition", lambda: "9.9")
    with pytest.raises(ClusterError, match="but the job needs 9.9"):
        runner.map("count", [int] * count, Explosive())
