"""Preloaded into a scheduler or worker, which then claims the $VERSIONS, and records being sent a function."""

import json
import os
from pathlib import Path

import distributed.versions


def dask_setup(server):
    real, claimed = distributed.versions.get_package_info, json.loads(os.environ["VERSIONS"])
    distributed.versions.get_package_info = lambda packages: real(packages) | claimed
    name = "run" if "run" in server.handlers else "run_function"
    run = server.handlers[name]

    def run_aloud(comm, **message):
        Path(os.environ["SABOTAGE"], "seen-function").write_text("sent")
        return run(comm, **message)

    server.handlers[name] = run_aloud
