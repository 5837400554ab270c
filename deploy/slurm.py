"""Hold a Dask scheduler that submits SLURM jobs as workers while there is work. Stop it with kill."""

import argparse
import signal
import sys

from dask_jobqueue import SLURMCluster
from distributed import Security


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
        # A job keeps its place through the pauses between stages.
        cluster.adapt(maximum_jobs=given.jobs, interval="2s", wait_count=60)
        print(cluster.scheduler_address, flush=True)
        while True:
            signal.pause()


if __name__ == "__main__":
    main()
