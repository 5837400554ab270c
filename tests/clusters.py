"""Real Dask processes on loopback with mutual TLS, and an S3 server, for the tests that need them."""

import contextlib
import json
import os
import socket
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import dask.config
import psutil
import pytest
import threadpoolctl
import yaml
from distributed import Client

from dpatch.runtime.runner import Watcher
from tests.support import HISTOGRAMS, VOTING, cli

REPOSITORY = Path(__file__).parent.parent

# Small shards make the digits need a router, and `scan` spares the graph's compilation.
RECIPES = {"voting": VOTING | {"index": "scan", "shard_size": 1000}, "loglinear": HISTOGRAMS}


def until(condition, seconds=180):
    """The first true value of `condition`. The limit only keeps a broken test from hanging."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.05)
    return value


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def family(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return [own := psutil.Process(process.pid), *own.children(recursive=True)]
    return []


def listening(processes):
    """The (host, port) of each socket on which they listen."""
    sockets = [own for process in processes for own in process.net_connections()]
    return {tuple(own.laddr) for own in sockets if own.status == psutil.CONN_LISTEN}


def kill(process):
    """With its children, and without warning."""
    if process.poll() is None:
        for member in family(process):
            with contextlib.suppress(psutil.NoSuchProcess):
                member.kill()
    process.wait()


def ok(*words):
    done = cli(*words)
    assert done.code == 0, done.err
    return done.out


def refused(*words):
    """The one line of a command that fails."""
    done = cli(*words)
    assert done.code == 1, done
    assert done.err.splitlines()[-1].startswith("Error: ")
    return done.err.splitlines()[-1]


def status(model):
    return json.loads(cli("status", model, "--json").out)


def outcome(model):
    """The state of a model, once no job is alive."""
    return until(lambda: (state := status(model)["state"]) not in ("running", "waiting") and state)


def leftovers(model):
    """What a finished store holds besides its root and the segments that this names."""
    root = (Path(model) / "zarr.json").read_text()
    return [
        path.name
        for path in Path(model).iterdir()
        if path.name != "zarr.json" and f'"{path.name}"' not in root
    ]


def blas_threads():
    return {pool["num_threads"] for pool in threadpoolctl.threadpool_info() if pool["user_api"] == "blas"}


class Notes(list, Watcher):
    note = list.append


class Processes(contextlib.ExitStack):
    """Starts Python programs that share a certificate, and kills them at the end."""

    def __init__(self, folder):
        super().__init__()
        self.folder = folder
        subprocess.run([REPOSITORY / "deploy/make-tls.sh", folder / "tls"], check=True, capture_output=True)
        self.settings = yaml.safe_load((folder / "tls/dask.yaml").read_text())["distributed"]["comm"]
        self.environment = os.environ | {
            "DASK_CONFIG": str(folder / "tls/dask.yaml"),
            "DASK_TEMPORARY_DIRECTORY": str(folder),
            "PYTHONPATH": os.pathsep.join(filter(None, [str(REPOSITORY), os.environ.get("PYTHONPATH")])),
        }

    def start(self, module, *words, environment=None, **options):
        with open(self.folder / "log", "a") as log:
            process = subprocess.Popen(
                [sys.executable, "-m", module, *map(str, words)],
                env=self.environment | (environment or {}),
                text=True,
                **{"cwd": self.folder, "stdout": log, "stderr": log} | options,
            )
        self.callback(kill, process)
        return process

    def trusted(self):
        """Gives clients in this process the certificate."""
        tls = dask.config.merge(dask.config.get("distributed.comm.tls"), self.settings["tls"])
        return dask.config.set({"distributed.comm.tls": tls})


class Cluster(Processes):
    """`dask scheduler` and `dask worker`. The workers obey tests/saboteur.py."""

    def __init__(self, folder):
        super().__init__(folder)
        self.environment["SABOTAGE"] = str(folder)
        self.enter_context(self.trusted())
        self.start_scheduler()

    def start_scheduler(self, *words, **options):
        """It takes its own port, since another test could take one that was chosen for it."""
        (file := self.folder / "scheduler.json").unlink(missing_ok=True)
        self.scheduler = self.start(
            "distributed.cli.dask_scheduler",
            *("--host", "tls://127.0.0.1:0", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"),
            *("--scheduler-file", file, *words),
            **options,
        )
        until(lambda: file.exists() and file.read_text().endswith("}"))
        self.address = json.loads(file.read_text())["address"]
        self.option = ("--scheduler", self.address)

    def start_workers(self, count=1, *words, **options):
        with Client(self.address, set_as_default=False) as client:
            before = len(client.nthreads())
            process = self.start(
                "distributed.cli.dask_worker",
                *(self.address, "--nworkers", count, "--nthreads", 1, "--host", "127.0.0.1"),
                *("--no-dashboard", "--dashboard-address", "127.0.0.1:0", "--preload", "tests.saboteur"),
                *words,
                **options,
            )
            client.wait_for_workers(before + count, timeout=180)
        return process

    def kill_workers(self, process):
        """The cluster's only ones."""
        kill(process)
        with Client(self.address, set_as_default=False) as client:
            until(lambda: not client.nthreads())

    def sabotage(self, **orders):
        """Give the workers new orders, and forget what they have done."""
        for path in self.folder.glob("seen-*"):
            path.unlink()
        self.order(**orders)

    def order(self, **orders):
        (self.folder / "draft").write_text(json.dumps(orders))
        (self.folder / "draft").replace(self.folder / "orders")

    def seen(self, event):
        path = self.folder / f"seen-{event}"
        return path.read_text().split() if path.exists() else []

    def wait_until_held(self):
        until(lambda: self.seen("held"))

    def redone(self):
        """The records of finished work that workers wrote more than once."""
        counts = Counter(self.seen("records"))
        assert counts, "the workers recorded nothing"
        return [name for name, count in counts.items() if count > 1 and not name.endswith("checkpoint")]


@contextlib.contextmanager
def s3_server():
    """Yields the environment that leads other processes to it. This process is led there too."""
    import fsspec
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    options = {
        "endpoint_url": f"http://127.0.0.1:{server.get_host_and_port()[1]}",
        "key": "testing",
        "secret": "testing",
        "client_kwargs": {"region_name": "eu-west-1"},
    }
    try:
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
            patch.setitem(fsspec.config.conf, "s3", options)
            yield {"FSSPEC_S3": json.dumps(options), "AWS_EC2_METADATA_DISABLED": "true"}
    finally:
        server.stop()
