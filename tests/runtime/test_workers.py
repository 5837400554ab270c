"""Tasks on workers that were started by hand, and that pause, die and join."""

import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
from distributed import Status, get_worker

from dpatch.runtime.session import session
from dpatch.settings import Settings
from tests.clusters import Cluster, Notes, blas_threads, until


@pytest.fixture
def cluster(tmp_path):
    with Cluster(tmp_path) as started:
        yield started


def test_a_worker_without_a_nanny_limits_blas_for_dpatchs_tasks_alone(cluster):
    cluster.start_workers(1, "--no-nanny", "--nthreads", 3, environment={"OPENBLAS_NUM_THREADS": "2"})
    with session(Settings(), cluster.address) as job:
        before = job.runner.client.submit(blas_threads).result()
        assert job.runner.map("look", [blas_threads] * 9) == [{1}] * 9
        assert job.runner.worker_threads == 3
        assert job.runner.client.submit(blas_threads).result() == before


def set_paused(paused, dask_worker):
    """By the worker's own rule, with a threshold that any process is over."""
    dask_worker.memory_manager.memory_pause_fraction = 1e-9 if paused else 1e9


def test_a_job_whose_workers_are_all_paused_says_so(cluster):
    cluster.start_workers()
    with (
        session(Settings(), cluster.address, watchers=[notes := Notes()]) as job,
        ThreadPoolExecutor() as pool,
    ):
        job.runner.client.run(set_paused, True)
        until(
            lambda: (
                set(job.runner.client.run(lambda dask_worker: dask_worker.status).values()) == {Status.paused}
            )
        )
        mapping = pool.submit(job.runner.map, "count", [int])
        try:
            until(lambda: any("has paused the job's workers" in note for note in notes), 60)
        finally:
            job.runner.client.run(set_paused, False)
        assert mapping.result() == [0]


def where(seconds, _):
    time.sleep(seconds)
    return [get_worker().address]


def test_resident_tasks_keep_their_workers_while_these_live(cluster):
    # One worker gets all the slow tasks, and the other has time to steal them.
    tasks = [partial(where, 0.25 * (number % 2)) for number in range(14)]
    workers = cluster.start_workers(2)
    with session(Settings(), cluster.address) as job, ThreadPoolExecutor() as pool:
        one_pass = partial(job.runner.reduce, "pass", shared=0, resident=True)
        homes = sorted(job.runner.client.nthreads())
        assert [one_pass(tasks), one_pass(tasks), one_pass(tasks[:4])] == [homes * 7, homes * 7, homes * 2]

        # With no shared input, it is the resident tasks themselves that are left without any worker.
        cluster.sabotage(hold=["pass", 0])
        passing = pool.submit(one_pass, [partial(task, 0) for task in tasks], shared=None)
        cluster.wait_until_held()
        cluster.kill_workers(workers)
        cluster.order()
        cluster.start_workers()
        assert passing.result(180) == list(job.runner.client.nthreads()) * 14

        cluster.start_workers()
        assert one_pass(tasks) == sorted(job.runner.client.nthreads()) * 7
