"""Hold a Dask scheduler that submits SLURM jobs as workers while there is work. Stop it with kill."""

import argparse
import asyncio
import getpass
import itertools
import math
import signal
import subprocess
import sys
from typing import Any

import dask.config
from dask_jobqueue import SLURMCluster
from distributed import Adaptive, Security

# In rounds of two seconds. A job keeps its place through the pauses between stages.
IDLE_ROUNDS, SQUEUE_ROUNDS = 60, 15


class AdaptiveJobs(Adaptive):
    """Scales by whole jobs, and asks SLURM which have ended.

    Dask counts workers. To it, a pending job of eight is seven too many, and an ended job is still to come.
    """

    def __init__(self, cluster: SLURMCluster, cores: int, **options: Any) -> None:
        self._cores, self._rounds = cores, itertools.count(1)
        super().__init__(cluster, **options)

    def _workers_of(self, job: str) -> list[Any]:
        workers = self.cluster.scheduler.workers.values()
        return [worker for worker in workers if f"{worker.name}-".startswith(f"{job}-")]

    @property
    def plan(self) -> set[str]:
        return set(self.cluster.worker_spec)

    @property
    def requested(self) -> set[str]:
        return set(self.cluster.workers)

    @property
    def observed(self) -> set[str]:
        return {job for job in self.requested if self._workers_of(job)}

    async def target(self) -> int:
        return math.ceil(await super().target() / self._cores)

    async def recommendations(self, target: int) -> dict[str, Any]:
        if next(self._rounds) % SQUEUE_ROUNDS == 0 and (absent := self.requested - self.observed):
            command = ["squeue", "--all", "--noheader", "--format=%i", f"--user={getpass.getuser()}"]
            queue = (await asyncio.to_thread(subprocess.check_output, command, text=True)).split()
            await self.cluster.scale_down(
                [job for job in absent if self.cluster.workers[job].job_id not in queue]
            )
        return await super().recommendations(target)

    async def workers_to_close(self, target: int) -> list[str]:
        idle = [
            job for job in self.observed if not any(worker.processing for worker in self._workers_of(job))
        ]
        return sorted(idle)[: max(len(self.observed) - target, 0)]

    async def scale_up(self, n: int) -> None:
        self.cluster.scale(jobs=n)

    async def scale_down(self, workers: list[str]) -> None:
        if names := [worker.name for job in workers for worker in self._workers_of(job)]:
            await self.scheduler.retire_workers(names=names, remove=True, close_workers=True)
        await self.cluster.scale_down(workers)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("--queue", help="the partition")
    parser.add_argument("--account")
    parser.add_argument("--jobs", type=int, default=10, help="most SLURM jobs at a time")
    parser.add_argument("--cores", type=int, default=8, help="of one job; each runs a worker")
    parser.add_argument("--memory", default="32GB", help="of one job")
    parser.add_argument("--hours", type=int, default=12, help="wall time of one job")
    parser.add_argument("--host", help="this machine's address, as the compute nodes reach it")
    parser.add_argument("--interface", help="of the workers, such as ib0; else the one that leads to --host")
    parser.add_argument("--port", type=int, default=8786)
    parser.add_argument("--dashboard-port", type=int, default=8787, help="on loopback")
    given = parser.parse_args()

    security = Security()
    if not (security.require_encryption and security.tls_ca_file):
        sys.exit("Dask has no TLS settings; run make-tls.sh, and export what it prints")

    # Dask would cancel a job by the name of a lost worker, when a new job may have that name.
    dask.config.set({"distributed.deploy.lost-worker-timeout": "1000d"})
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, lambda *_: sys.exit())
    with SLURMCluster(
        queue=given.queue,
        account=given.account,
        cores=given.cores,
        processes=given.cores,
        memory=given.memory,
        walltime=f"{given.hours}:00:00",
        protocol="tls",  # With "tls://", workers would not pick the address that leads to the scheduler.
        security=security,
        scheduler_options={
            "host": given.host,
            "port": given.port,
            "dashboard_address": f"127.0.0.1:{given.dashboard_port}",
        },
        # Workers leave in good order before SLURM kills them, and new jobs take their place.
        worker_extra_args=[
            f"--lifetime={60 * given.hours - 10}m",
            "--lifetime-stagger=4m",
            "--dashboard-address=127.0.0.1:0",
            *([f"--interface={given.interface}"] if given.interface else []),
        ],
    ) as cluster:
        cluster.adapt(
            AdaptiveJobs, cores=given.cores, maximum=given.jobs, interval="2s", wait_count=IDLE_ROUNDS
        )
        print(cluster.scheduler_address, flush=True)
        while True:
            signal.pause()


if __name__ == "__main__":
    main()
