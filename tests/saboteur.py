"""Preloaded into test workers, which then fail on cue. The orders are a JSON file in the folder $SABOTAGE.

spare: a worker dies in each stage but these, once, when a task is done but the scheduler does not know it
hold:  [stage, n]: after n tasks of that stage, the next ones wait until the order is withdrawn
drop:  the tasks that waited then do nothing
"""

import json
import os
import signal
import time
from pathlib import Path

from dask.utils import key_split
from distributed import get_worker

from dpatch.runtime import cluster_runner, journal, preflight

FOLDER = Path(os.environ["SABOTAGE"])
run, remember = cluster_runner._run, journal._remember


def orders():
    return json.loads((FOLDER / "orders").read_text()) if (FOLDER / "orders").exists() else {}


def log(event, word):
    with open(FOLDER / f"seen-{event}", "a") as file:
        file.write(f"{word}\n")


def is_first(event):
    try:
        (FOLDER / f"seen-{event}").touch(exist_ok=False)
    except FileExistsError:
        return False
    return True


def run_on_cue(*arguments):
    stage = key_split(get_worker().get_current_task()).replace("_", "-")
    hold = orders().get("hold")
    if hold and hold[0] == stage and not any(is_first(f"pass-{n}") for n in range(hold[1])):
        log("held", stage)
        while orders().get("hold") == hold:
            time.sleep(0.05)
        if orders().get("drop"):
            raise RuntimeError("nobody waits for this task any more")
    result = run(*arguments)
    if stage not in orders().get("spare", [stage]) and is_first(f"death-in-{stage}"):
        log("deaths", stage)
        os.kill(os.getpid(), signal.SIGKILL)
    return result


def remember_aloud(store, name, result):
    plain = remember(store, name, result)
    log("records", name)
    return plain


def dask_setup(worker):
    # A detached job pickles this function by its name.
    run_on_cue.__module__, run_on_cue.__qualname__ = run.__module__, run.__qualname__
    cluster_runner._run, journal._remember = run_on_cue, remember_aloud
    if edition := os.environ.get("EDITION"):
        preflight.edition = lambda: edition
