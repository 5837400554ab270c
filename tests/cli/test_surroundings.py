"""The command line with a bad output, locale or home, and when it is interrupted or out of memory."""

import os
import signal
import subprocess
import sys

import psutil
import pytest

from tests.clusters import until
from tests.support import cli

ASCII = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}

# The real `main`, with commands that need no model.
PROGRAM = """
import pathlib, time
from dpatch.cli.app import app, main

@app.command()
def show(file: str, times: int = 1):
    print(pathlib.Path(file).read_text("utf-8") * times, end="")

@app.command()
def draw():
    import dpatch.report.canvas

def sleep():
    pathlib.Path("working").touch()
    time.sleep(0.01)

@app.command()
def work():
    from dpatch.cli.console import working
    with working({}, None, 2) as job:
        job.runner.map("sleep", [sleep] * 100_000)

if __name__ == "__mp_main__":
    pathlib.Path("starting").touch()
if __name__ == "__main__":
    main()
"""


@pytest.fixture
def start(tmp_path, request):
    (tmp_path / "program.py").write_text(PROGRAM)
    (tmp_path / "name").write_text("rayé\n", "utf-8")

    def start(*words, environment=None, **options):
        inherited = {
            key: value for key, value in os.environ.items() if not key.startswith(("XDG", "MPL", "PYTHONUNB"))
        }
        process = subprocess.Popen(
            [sys.executable, "program.py", *words],
            cwd=tmp_path,
            env=inherited | {"PYTHONPATH": str(request.config.rootpath)} | (environment or {}),
            encoding="utf-8",
            **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options,
        )
        request.addfinalizer(process.kill)
        return process

    return start


def ending(process):
    out, err = process.communicate(timeout=300)
    return process.returncode, out or "", err


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
@pytest.mark.parametrize("words", [["show", "name"], ["show", "name", "--times", "99999"], ["--help"]])
def test_a_full_output_is_one_line(start, words):
    with open("/dev/full", "w") as full:
        code, _, said = ending(start(*words, stdout=full))
    assert code == 1 and said.count("\n") == 1
    assert said.startswith("Error: cannot write to standard output (No space left on device);")


@pytest.mark.parametrize("times", ["1", "99999"])
def test_a_closed_pipe_ends_the_command_in_silence(start, times):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "w") as pipe:
        assert ending(start("show", "name", "--times", times, stdout=pipe)) == (141, "", "")


def test_a_closed_output_is_no_success(start):
    code, _, said = ending(start("show", "name", preexec_fn=lambda: os.close(1)))
    assert code == 1 and said.startswith("Error: standard output is closed;")


def test_an_ascii_locale_opens_and_prints_any_name(start, tmp_path):
    (tmp_path / "name").rename(tmp_path / "é")
    assert ending(start("show", "é", environment=ASCII)) == (0, "rayé\n", "")


def test_text_that_the_chosen_encoding_lacks_is_refused_and_not_changed(start):
    code, out, said = ending(start("show", "name", environment={"PYTHONIOENCODING": "ascii"}))
    assert (code, out) == (1, "")
    assert said == "Error: standard output is in ascii, which has no '\\xe9'; set PYTHONIOENCODING=utf-8\n"


def test_drawing_needs_no_writable_home(start):
    assert ending(start("draw", environment={"HOME": os.devnull})) == (0, "", "")


def test_running_out_of_memory_is_one_line(monkeypatch):
    monkeypatch.setattr("dpatch.cli.app.app", lambda: bytearray(2**62))
    done = cli()
    assert done.code == 1 and done.err.startswith("Error: out of memory;") and done.err.count("\n") == 1


@pytest.mark.parametrize("moment", ["starting", "working"])
def test_ctrl_c_stops_a_local_cluster_in_silence(start, tmp_path, moment):
    def as_in_a_terminal():
        os.setsid()
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    def workers():
        return [
            child for child in psutil.Process(process.pid).children() if "spawn_main" in str(child.cmdline())
        ]

    process = start("work", preexec_fn=as_in_a_terminal)
    until((tmp_path / moment).exists)
    started = workers()
    os.killpg(process.pid, signal.SIGINT)
    code, _, said = ending(process)
    assert code == 130
    assert [
        line for line in said.splitlines() if not line.startswith(("Dashboard", "sleep", "Waiting"))
    ] == []
    assert psutil.wait_procs(started, 60)[1] == []
