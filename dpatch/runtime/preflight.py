"""What is checked before any work: that there are workers, with this Python and dpatch, that reach the paths."""

import functools
import secrets
import socket
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import dpatch
from dpatch.errors import ClusterError
from dpatch.store.files import Store, digest

# Other releases of these may round differently, or misread each other's messages.
_LIBRARIES = ("distributed", "numba", "numpy", "zarr")


@functools.cache
def edition() -> str:
    """The version, and a digest of the source, which tells two checkouts of one version apart; and Python's."""
    sources = [
        path.read_text(encoding="utf-8") for path in sorted(Path(dpatch.__file__).parent.rglob("*.py"))
    ]
    return f"{dpatch.__version__} ({digest(sources)[:8]}) on Python {sys.version_info.major}.{sys.version_info.minor}"


def require_edition(wanted: str) -> None:
    if edition() != wanted:
        raise ClusterError(
            f"a worker on {socket.gethostname()} has dpatch {edition()}, but the job needs {wanted}; "
            "install the same Python and dpatch everywhere"
        )


def _ask_workers(
    client: Any, question: Callable[..., str], *arguments: Any, addresses: list[str] | None = None
) -> dict[str, str]:
    """A worker that dies meanwhile gives no answer."""
    answers = client.run(question, *arguments, workers=addresses, on_error="return")
    for name, answer in answers.items():
        if isinstance(answer, Exception) and not isinstance(answer, OSError):
            raise ClusterError(
                f"the worker {name} fails with {answer!r}; give it this Python and this dpatch"
            )
    return {name: answer for name, answer in answers.items() if isinstance(answer, str)}


def workers(client: Any, wait: float, note: Callable[[str], None]) -> list[dict[str, Any]]:
    """The cluster's workers, once there is one."""
    if not client.nthreads():
        _check_versions(client, note)
        note(f"The cluster at {client.scheduler.address} has no workers. Waiting up to {wait:g} s for one.")
        # A waiting task is what makes an adaptive cluster start a worker.
        demand = client.submit(time.time, key=f"wait-for-worker-0{secrets.token_hex(4)}")
        deadline = time.monotonic() + wait
        while not client.nthreads():
            if time.monotonic() > deadline:
                demand.cancel()
                raise ClusterError(
                    f"the cluster at {client.scheduler.address} has no workers; "
                    "start some with `dask worker`, or give queued ones longer with --wait"
                )
            time.sleep(0.2)
    _check_editions(client, _check_versions(client, note))
    return list(client.scheduler_info(n_workers=-1)["workers"].values())


def _check_versions(client: Any, note: Callable[[str], None]) -> list[str]:
    """The workers that have this Python. It comes first, and sends no code: bytecode crashes another Python."""
    versions = client.get_versions(packages=_LIBRARIES)
    others = {f"the worker {name}": found for name, found in versions["workers"].items()}

    def differences(package: str, processes: dict[str, Any]) -> str:
        def release(found: dict[str, Any]) -> str:
            return ".".join((found["packages"][package] or "none").split(".")[:2])

        here = release(versions["client"])
        name = package.replace("python", "Python")
        wrong = [
            f"{who} has {name} {release(found)}" for who, found in processes.items() if release(found) != here
        ]
        return f"{_some(wrong)}, but this is {name} {here}" if wrong else ""

    if wrong := differences("python", {"the scheduler": versions["scheduler"]} | others):
        raise ClusterError(f"{wrong}; use the same Python everywhere")
    for library in _LIBRARIES:
        scheduler = {"the scheduler": versions["scheduler"]} if library == "distributed" else {}
        if wrong := differences(library, scheduler | others):
            note(f"Warning: {wrong}; results may differ, so install the same release everywhere")
    return list(versions["workers"])


def _check_editions(client: Any, addresses: list[str]) -> None:
    def ask() -> str:
        # A nested function travels by value, so it also runs where dpatch is missing.
        try:
            from dpatch.runtime import preflight

            return f"dpatch {preflight.edition()}"
        except ImportError as error:
            return f"no usable dpatch ({error})"

    answers = {
        f"the worker {name}": answer
        for name, answer in _ask_workers(client, ask, addresses=addresses).items()
    }
    answers["the scheduler"] = client.run_on_scheduler(ask)
    if wrong := [f"{who} has {answer}" for who, answer in answers.items() if answer != ask()]:
        raise ClusterError(f"{_some(wrong)}, but this is {ask()}; install the same dpatch everywhere")


def _cannot_use(path: str, token: str) -> str:
    """Why this process cannot use a path; empty if it can. A folder to write in must hold `token`."""
    try:
        store = Store(path)
        if not store.exists(token):
            return "not found"
        if token:
            reply = f"{token}.{secrets.token_hex(4)}.draft"
            store.write(reply, b"")
            store.delete(reply)
    except Exception as error:
        return str(error).split(";")[0] or type(error).__name__
    return ""


def check_paths(client: Any, paths: list[str], writable: bool, mend: str) -> None:
    for path in paths:
        # A fresh file shows that workers see this very folder, and not their own of the same name.
        token = f"zarr.json.{secrets.token_hex(8)}.draft" if writable else ""
        if token:
            Store(path).write(token, b"probe")
        try:
            answers = _ask_workers(client, _cannot_use, path, token)
        finally:
            if token:
                Store(path).delete(token)
        if failed := [f"{worker} ({why})" for worker, why in sorted(answers.items()) if why]:
            mend = mend or "put it on storage that all workers share, under the same name"
            raise ClusterError(f"{path} is out of reach of the worker {_some(failed)}; {mend}")


def _some(items: list[str]) -> str:
    return ", ".join(items[:5]) + (f" and {len(items) - 5} more" if len(items) > 5 else "")
