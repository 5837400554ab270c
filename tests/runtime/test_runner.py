"""What a runner takes from its process, and what it leaves there."""

import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import threadpoolctl

from dpatch.runtime.session import session
from dpatch.settings import Settings
from tests.clusters import blas_threads


def test_overlapping_jobs_keep_blas_at_one_thread_and_then_give_it_back():
    def job(entered, may_leave):
        with session(Settings()) as job:
            entered.set()
            may_leave.wait(180)
            return blas_threads(), *job.runner.map("look", [blas_threads])

    with ThreadPoolExecutor(1) as setter:  # A thread that has ended leaves others free to set the limit.
        before = setter.submit(threadpoolctl.threadpool_limits, 3, "blas").result()
    try:
        with ThreadPoolExecutor(2) as pool:
            jobs = []
            for _ in range(2):
                entered, may_leave = threading.Event(), threading.Event()
                jobs.append((pool.submit(job, entered, may_leave), may_leave))
                entered.wait(180)
            seen = [may_leave.set() or future.result() for future, may_leave in jobs]
            assert seen == [({1}, {1})] * 2
            assert blas_threads() == {3}
    finally:
        before.restore_original_limits()


def test_threads_share_the_memory_that_the_process_may_use():
    # Dask reads this limit and a container's in one function, and a test can set only this one.
    script = """
import resource
resource.setrlimit(resource.RLIMIT_RSS, (2**29, 2**29))
import dask.config
from dpatch.runtime.runner import ThreadRunner
dask.config.set(num_workers=3)
print(*(ThreadRunner(memory=asked).memory >> 20 for asked in (None, 2**28, 2**40)), ThreadRunner().worker_threads)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "512 256 512 3\n"
