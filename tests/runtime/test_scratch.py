import contextlib
import os
import signal
import stat
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from dpatch.errors import ClusterError, DpatchWarning, StoreError
from dpatch.runtime.runner import Runner
from dpatch.runtime.scratch import Temporary, scratch
from dpatch.store.files import Store
from tests.clusters import s3_server, until

PROGRAM = """
import os, signal, sys
from dpatch.runtime.runner import Runner
from dpatch.runtime.scratch import Temporary

handler = signal.getsignal(signal.SIGTERM)
folder = Temporary(Runner(), sys.argv[1])
folder.store.write("images/pixels", b"private")
assert signal.getsignal(signal.SIGTERM) == handler
"""


@contextlib.contextmanager
def program(workdir, more="", environment=None):
    command = [sys.executable, "-c", f"{PROGRAM}{more}\nprint(flush=True); sys.stdin.read()", str(workdir)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(
        command, **pipes, env=os.environ | (environment or {}), start_new_session=True
    ) as process:
        assert process.stdout.readline() == b"\n"
        yield process


@pytest.mark.parametrize("end", ["exit", "SIGTERM to every process", "SIGKILL to the group"])
def test_a_folder_ends_with_its_program(tmp_path, end):
    with program(tmp_path) as process:
        assert len(list(tmp_path.glob("*/images/pixels"))) == 1
        if end == "SIGTERM to every process":
            for member in (*psutil.Process(process.pid).children(), process):
                member.terminate()
        elif end == "SIGKILL to the group":
            os.killpg(process.pid, signal.SIGKILL)
    until(lambda: not list(tmp_path.iterdir()))


def test_a_folder_in_s3_ends_with_its_program():
    with s3_server() as environment:
        workdir = Store.at("s3://scratch")
        workdir.system.mkdir("scratch")
        with program(workdir, environment=environment) as process:
            (janitor,) = psutil.Process(process.pid).children()
            assert len(workdir.files()) == 1
            process.kill()
        until(lambda: not workdir.files())
        with contextlib.suppress(psutil.NoSuchProcess):
            janitor.kill()


def test_joblibs_children_take_their_folders_along_and_leave_their_parents(tmp_path):
    more = """
import joblib
kept = []
def fit():
    kept.append(Temporary(Runner(), sys.argv[1] + "/children"))
joblib.Parallel(2, backend="multiprocessing")(joblib.delayed(fit)() for _ in range(4))
"""
    with program(tmp_path, more):
        until(lambda: not list((tmp_path / "children").iterdir()))
        assert len(list(tmp_path.glob("*/images/pixels"))) == 1


def test_a_forked_child_does_not_keep_its_parents_folder(tmp_path):
    with program(tmp_path, "if not os.fork(): sys.stdin.read(); os._exit(0)") as process:
        process.kill()
        until(lambda: not list(tmp_path.iterdir()))


def test_a_late_task_does_not_bring_a_folder_back(tmp_path):
    with scratch(Runner(), str(tmp_path)) as folder:
        pass
    with pytest.raises(StoreError):
        folder.write("images/pixels", b"private")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("needed", "mode"), [(stat.S_IWUSR, 0o700), (stat.S_IWGRP, 0o770), (stat.S_IWOTH, 0o777)]
)
def test_a_folder_is_only_as_open_as_the_workers_need(tmp_path, request, needed, mode):
    class Workers(Runner):
        def reach(self, paths, **_):
            if not os.stat(*paths).st_mode & needed:
                raise ClusterError("out of reach")

    umask = os.umask(0)
    request.addfinalizer(lambda: os.umask(umask))
    folder = Temporary(Workers(), str(tmp_path))
    assert list(tmp_path.iterdir()) == [Path(folder.store.url)]
    assert stat.S_IMODE(os.stat(folder.store.url).st_mode) == mode


def test_a_folder_that_cannot_be_deleted_costs_a_warning_and_no_result(tmp_path, monkeypatch):
    def unreachable(store, name=""):
        raise StoreError(f"cannot delete {store}")

    monkeypatch.setattr(Store, "delete", unreachable)
    with pytest.warns(DpatchWarning, match="may outlast") as said, scratch(Runner(), str(tmp_path)) as folder:
        pass
    assert folder.url in str(said[0].message)
    with pytest.warns(DpatchWarning, match="may outlast"):
        Temporary(Runner(), str(tmp_path))
