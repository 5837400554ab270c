"""deploy/ssh.sh, against an sshd that this test starts on loopback."""

import contextlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from tests.clusters import (
    RECIPES,
    REPOSITORY,
    Processes,
    free_port,
    kill,
    listening,
    listens,
    ok,
    outcome,
    until,
)
from tests.support import flags

SSHD = shutil.which("sshd", path=f"{os.environ['PATH']}:/usr/sbin")
NEEDS_FOLDER = os.geteuid() == 0 and not os.path.isdir("/run/sshd")


def start_sshd(processes):
    """Returns the command that logs in to it."""
    folder, port = processes.folder, free_port()
    for name in ("host", "user"):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / name], check=True)
    passed = " ".join(
        f"{name}={processes.environment[name]}" for name in ("PYTHONPATH", "DASK_TEMPORARY_DIRECTORY")
    )
    (folder / "sshd_config").write_text(
        f"ListenAddress 127.0.0.1:{port}\nHostKey {folder}/host\nAuthorizedKeysFile {folder}/user.pub\n"
        f"PasswordAuthentication no\nKbdInteractiveAuthentication no\nStrictModes no\nPidFile none\nSetEnv {passed}\n"
    )
    (folder / "known_hosts").write_text(f"[127.0.0.1]:{port} {(folder / 'host.pub').read_text()}")
    processes.callback(
        kill, subprocess.Popen([SSHD, "-D", "-E", folder / "sshd.log", "-f", folder / "sshd_config"])
    )
    until(lambda: listens(port), 30)
    return (
        f"ssh -F none -p {port} -i {folder}/user -o BatchMode=yes -o UserKnownHostsFile={folder}/known_hosts"
    )


@pytest.mark.skipif(not SSHD or NEEDS_FOLDER, reason="needs sshd, which as root needs the folder /run/sshd")
def test_the_recipe_starts_and_stops_a_cluster(folders, tmp_path):
    def launched():
        """The recipe's processes, which left their parent behind, but carry this test's own settings."""
        settings = str(tmp_path / "tls/dask.yaml")
        found = psutil.process_iter(["environ"])
        return [own for own in found if (own.info["environ"] or {}).get("DASK_CONFIG") == settings]

    def clear_up():
        for process in launched():
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()

    def recipe(*words):
        command = [REPOSITORY / "deploy/ssh.sh", *words]
        return subprocess.run(command, env=environment, check=True, stdout=subprocess.PIPE, text=True).stdout

    with Processes(tmp_path) as processes, processes.trusted():
        processes.callback(clear_up)
        environment = processes.environment | {
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
            "SSH": start_sshd(processes),
            "PORT": str(free_port()),
            "DASHBOARD_PORT": "0",
            "WORKERS": "1",
        }
        address, model = recipe("start", "127.0.0.1", "127.0.0.1").strip(), tmp_path / "model"
        assert {host for host, _ in listening(launched())} == {"127.0.0.1"}
        ok("fit", folders[1], model, *flags(RECIPES["voting"]), "--scheduler", address, "--detach")
        assert outcome(model) == "finished"
        assert ok("predict", model, folders[1], "--scheduler", address) == ok("predict", model, folders[1])
        recipe("stop", "127.0.0.1")
        until(lambda: not launched())
