"""A small process that deletes the temporary folders of one that ends without doing so.

It waits for the end of a pipe, which comes with any death: by a signal, by `os._exit`, or by a crash. So the
program needs no signal handler. This file is also that process's script, and imports little to start quickly.
"""

import atexit
import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from typing import Any

# Seconds before each round of deleting, since tasks on other machines may write for a while yet.
_PAUSES = (0, 1, 4, 15)

_janitors: dict[int, subprocess.Popen[bytes]] = {}  # by the process that each serves
_telling = threading.Lock()


def watch(url: str) -> None:
    """Have a folder deleted when this process ends."""
    if "://" not in url:
        return _tell([url, {}])
    import fsspec

    _tell([url, {"path": sys.path, "environment": dict(os.environ), "fsspec": fsspec.config.conf}])


def dismiss(url: str) -> None:
    """For a folder that is deleted. If the janitor has gone, there is nobody to tell."""
    with contextlib.suppress(OSError, ValueError):
        _send(_janitors[os.getpid()], [url, None])


def _tell(message: list[Any]) -> None:
    with _telling:
        janitor = _janitors.get(os.getpid())
        if janitor is None or janitor.poll() is not None:
            janitor = _start()
        _send(janitor, message)


def _send(janitor: subprocess.Popen[bytes], message: list[Any]) -> None:
    assert janitor.stdin
    janitor.stdin.write(json.dumps(message, default=lambda _: None).encode() + b"\n")


def _start() -> subprocess.Popen[bytes]:
    janitor = _janitors[os.getpid()] = subprocess.Popen(
        [sys.executable, "-I", __file__],
        bufsize=0,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        start_new_session=True,  # A signal to the program's whole group must not reach it.
    )
    assert janitor.stdout
    with janitor.stdout as ready:
        ready.readline()
    return janitor


def _hang_up() -> None:
    for janitor in _janitors.values():
        assert janitor.stdin
        janitor.stdin.close()


def _after_fork() -> None:
    """A child that kept its parent's pipe open would keep the parent's folders alive."""
    global _telling
    _telling = threading.Lock()
    _hang_up()


def _at_exit() -> None:
    _hang_up()
    if janitor := _janitors.get(os.getpid()):
        with contextlib.suppress(subprocess.TimeoutExpired):
            janitor.wait(1)


def _delete(url: str, context: dict[str, Any]) -> bool:
    """Returns whether the folder is gone for good. In a bucket, any late write brings it back."""
    if not context:
        shutil.rmtree(url, ignore_errors=True)
        return not os.path.exists(url)
    sys.path[:] = context["path"]
    os.environ.update(context["environment"])
    import fsspec

    from dpatch.errors import StoreError
    from dpatch.store.files import Store

    fsspec.config.conf.update(context["fsspec"])
    with contextlib.suppress(StoreError):
        Store(url).delete()
    return False


def _serve() -> None:
    # A batch system or a service manager signals every process of a job.
    for number in signal.Signals:
        if number.name in ("SIGTERM", "SIGINT", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2"):
            signal.signal(number, signal.SIG_IGN)
    print(flush=True)
    folders: dict[str, dict[str, Any]] = {}
    for line in sys.stdin.buffer:
        with contextlib.suppress(ValueError):  # The program died in mid-line.
            url, context = json.loads(line)
            if context is None:
                folders.pop(url, None)
            else:
                folders[url] = context
    for pause in _PAUSES:
        if folders:
            time.sleep(pause)
            folders = {url: context for url, context in folders.items() if not _delete(url, context)}


if __name__ == "__main__":
    _serve()
else:
    atexit.register(_at_exit)
    if sys.platform != "win32":
        os.register_at_fork(after_in_child=_after_fork)
