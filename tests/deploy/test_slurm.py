"""deploy/slurm.py with a real scheduler and real workers, and scripts in place of SLURM's commands."""

import os
import re
import subprocess

import pytest
from distributed import Client, Event

from tests.clusters import REPOSITORY, Processes, free_port, kill, listens, until

# A job is a file in `queue`.
COMMANDS = {
    "sbatch": 'echo >>submitted; id=$(wc -l <submitted); cp "$1" draft; mv draft queue/$id; echo $id',
    "scancel": 'rm "queue/$1" && echo "$1" >>cancelled',
    "squeue": "echo >>asked; ls queue",
}

# The recipe as it is, but with short rounds.
HURRIED = f"""
import runpy
from distributed import Adaptive
start = Adaptive.__init__
Adaptive.__init__ = lambda *given, **options: start(*given, **options | {{"interval": "30ms"}})
runpy.run_path({str(REPOSITORY / "deploy/slurm.py")!r}, run_name="__main__")
"""


class Slurm(Processes):
    def __init__(self, folder):
        super().__init__(folder)
        for name in ("bin", "queue"):
            (folder / name).mkdir()
        for name, script in COMMANDS.items():
            (folder / "bin" / name).write_text(f"#!/bin/sh\n{script}\n")
            (folder / "bin" / name).chmod(0o755)
        (folder / "hurried.py").write_text(HURRIED)
        self.environment["PATH"] = f"{folder / 'bin'}:{os.environ['PATH']}"
        self.enter_context(self.trusted())
        port = free_port()
        options = ("--jobs", 1, "--cores", 2, "--memory", "2GB", "--dashboard-port", 0)
        self.start("hurried", "--host", "127.0.0.1", "--port", port, *options)
        until(lambda: listens(port))
        self.client = self.enter_context(Client(f"tls://127.0.0.1:{port}", set_as_default=False))

    def count(self, event):
        path = self.folder / event
        return len(path.read_text().splitlines()) if path.exists() else 0

    def job(self, number):
        until((path := self.folder / f"queue/{number}").exists, 60)
        return path

    def run(self, number, lifetime):
        script = self.job(number).read_text().rstrip() + " --host 127.0.0.1"
        script, found = re.subn(r"--lifetime=\S+ --lifetime-stagger=\S+", f"--lifetime={lifetime}", script)
        assert found
        process = subprocess.Popen(["bash", "-c", script], env=self.environment, cwd=self.folder)
        self.callback(kill, process)
        return process


@pytest.fixture
def slurm(tmp_path):
    with Slurm(tmp_path) as started:
        yield started


def test_a_pending_job_keeps_its_place_while_there_is_work(slurm):
    work = slurm.client.submit(int)
    # These are twice the rounds after which a job that is not wanted goes.
    until(lambda: slurm.count("asked") >= 8 or slurm.count("cancelled"))
    assert (slurm.count("submitted"), slurm.count("cancelled")) == (1, 0)
    work.release()
    until(lambda: slurm.count("cancelled"))


def test_jobs_that_end_are_replaced_and_idle_ones_given_back(slurm):
    work = slurm.client.submit(lambda: Event("done").wait())
    slurm.job(1).unlink()  # It fails before a worker has connected.
    assert slurm.run(2, "2s").wait(180) == 0
    slurm.job(2).unlink()
    slurm.run(3, "1h")
    slurm.client.wait_for_workers(2, timeout=180)
    Event("done", slurm.client).set()
    assert work.result(180)
    work.release()
    until(lambda: not (slurm.folder / "queue/3").exists())
    assert slurm.count("submitted") == 3
