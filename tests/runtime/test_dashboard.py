"""What another user of the machine can read at the dashboard's port."""

from functools import partial
from urllib.error import HTTPError
from urllib.parse import quote
from urllib.request import urlopen

import pytest
from bokeh.client import pull_session
from distributed.http.scheduler import info, json

from dpatch.errors import InputError
from dpatch.runtime.session import session
from dpatch.settings import Settings
from tests.clusters import Cluster, kill


def fail(name):
    raise InputError(f"{name} is unreadable")


def pages(client):
    """The text of each page, also of those that take a worker or a task, and of the charts that hold text."""
    root = f"http://127.0.0.1:{client.scheduler_info()['services']['dashboard']}"
    names = [*client.nthreads(), *client.run_on_scheduler(lambda dask_scheduler: list(dask_scheduler.tasks))]
    paths = [
        "/health",
        "/metrics",
        *(f"/{route[0]}" for route in info.routes + json.routes if "(" not in route[0]),
    ]
    for kind in ("worker", "logs", "task", "call-stack", "call-stacks"):
        paths += [f"/info/{kind}/{quote(name, safe='')}.html" for name in names]
    for path in paths:
        try:
            with urlopen(root + path) as reply:
                yield path, reply.read().decode(errors="replace")
        except HTTPError:
            pass
    for path in (
        "/status",
        "/exceptions",
        "/individual-exceptions",
        "/events",
        "/graph",
        "/workers",
        "/profile",
    ):
        with pull_session(url=root + path) as chart:
            yield path, repr(chart.document.to_json())


def check(runner):
    name = "hiv-positive/" + "jane-doe.png"
    with pytest.raises(InputError, match=f"{name} is unreadable"):
        runner.map("decode", [partial(fail, name)])
    kept = runner.client.submit(fail, name)  # as a detached job is
    assert name in str(kept.exception())
    found = dict(pages(runner.client))
    assert [path for path, text in found.items() if "jane-doe" in text] == []
    assert "/health" in found and "decode" in found["/status"]


def test_a_local_cluster_shows_no_names():
    with session(Settings(), workers=1) as job:
        check(job.runner)


def test_the_recipes_show_no_names(tmp_path):
    with Cluster(tmp_path) as cluster:
        kill(cluster.scheduler)
        cluster.start_scheduler("--dashboard")
        cluster.start_workers()
        with session(Settings(), cluster.address) as job:
            check(job.runner)
