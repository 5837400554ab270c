"""Clusters with another Python, or other libraries."""

import json

import pytest

from dpatch.errors import ClusterError
from dpatch.runtime.session import session
from dpatch.settings import Settings
from tests.clusters import Cluster, Notes, kill

IMPOSTOR = ("--preload", "tests.impostor")


def claiming(**versions):
    return {"VERSIONS": json.dumps(versions)}


def test_a_scheduler_with_another_python_is_sent_no_function(tmp_path):
    with Cluster(tmp_path) as cluster:
        kill(cluster.scheduler)
        cluster.start_scheduler(*IMPOSTOR, environment=claiming(python="3.99.0.final.0"))
        for workers in (0, 1):
            if workers:
                cluster.start_workers()
            refusal = "the scheduler has Python 3.99, but this is Python 3"
            with pytest.raises(ClusterError, match=refusal), session(Settings(wait=0), cluster.address):
                pass
        assert not cluster.seen("function")


def test_a_worker_with_another_python_is_sent_no_function_and_other_libraries_are_named(tmp_path):
    with Cluster(tmp_path) as cluster:
        worker = cluster.start_workers(1, *IMPOSTOR, environment=claiming(python="3.99.0.final.0"))
        with (
            pytest.raises(ClusterError, match=r"the worker \S+ has Python 3.99"),
            session(Settings(), cluster.address),
        ):
            pass
        assert not cluster.seen("function")

        cluster.kill_workers(worker)
        cluster.start_workers(1, *IMPOSTOR, environment=claiming(numba="0.1.2"))
        with session(Settings(), cluster.address, watchers=[notes := Notes()]):
            (warning,) = [note for note in notes if note.startswith("Warning")]
        assert "has numba 0.1, but this is numba" in warning
