"""The cache of compiled code, on a copy of dpatch with one tiny kernel. Each run is a process of its own."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.clusters import REPOSITORY

SOURCES = {
    "tiny.py": """
from dpatch.kernels.jit import compiled
from dpatch.rules.step import step
@compiled
def kernel():
    return step()
""",
    "rules/step.py": """
from dpatch.constant import ANSWER
from dpatch.kernels.jit import inlined
@inlined
def step():
    return ANSWER
""",
    "constant.py": "ANSWER = 1",
}
SCRIPT = (
    "from dpatch.tiny import kernel; print(kernel(), 'loaded' if kernel.stats.cache_hits else 'compiled')"
)


@pytest.fixture
def package(tmp_path):
    copy = shutil.copytree(
        REPOSITORY / "dpatch", tmp_path / "dpatch", ignore=shutil.ignore_patterns("__pycache__")
    )
    for name, source in SOURCES.items():
        (copy / name).write_text(source)
    (tmp_path / "tmp").mkdir()
    return copy


def run(package, first="", **environment):
    """What the kernel returns and where its code came from; and the warnings."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(("NUMBA", "XDG"))}
    done = subprocess.run(
        [sys.executable, "-B", "-c", f"{first}\n{SCRIPT}"],
        cwd=package.parent,
        env=inherited | {"TMPDIR": str(package.parent / "tmp")} | environment,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip(), done.stderr


def make_unwritable(package):
    """A file in a folder's place stops root too. Returns a home of that kind."""
    for folder in (package, package / "rules"):
        (folder / "__pycache__").touch()
    return os.devnull


def test_only_a_change_to_what_a_kernel_imports_compiles_it_again(package):
    assert run(package) == ("1 compiled", "")
    with open(package / "cli/app.py", "a") as file:
        file.write("# changed\n")
    assert run(package) == ("1 loaded", "")
    (package / "constant.py").write_text("ANSWER = 2")
    assert run(package) == ("2 compiled", "")
    assert len(list(package.rglob("tiny.*.nbc"))) == 1


def test_each_processor_has_files_of_its_own(package):
    run(package)
    assert run(package, NUMBA_CPU_NAME="generic") == ("1 compiled", "")
    assert len(list(package.rglob("tiny.*.nbi"))) == 2
    assert run(package) == ("1 loaded", "")


def test_without_a_writable_home_or_install_kernels_are_kept_in_a_private_folder(package):
    home = make_unwritable(package)
    assert run(package, HOME=home) == ("1 compiled", "")
    assert run(package, HOME=home) == ("1 loaded", "")

    (folder,) = (package.parent / "tmp").iterdir()
    folder.chmod(0o777)
    answer, said = run(package, HOME=home)
    assert answer == "1 compiled" and said.count("cannot be kept") == 1


def test_a_full_disk_costs_only_the_cache(package):
    no_room = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))"
    answer, said = run(package, no_room)
    assert answer == "1 compiled" and said.count("cannot be kept (File too large)") == 1
    assert run(package) == ("1 compiled", "")


def test_a_damaged_cache_is_replaced(package):
    run(package)
    for path in package.rglob("*.nb[ic]"):
        path.write_bytes(path.read_bytes()[:40])
    assert run(package) == ("1 compiled", "")
    assert run(package) == ("1 loaded", "")
