"""Workers, clients and schedulers die in mid-fit, and the model comes out as if they had not."""

import json
import subprocess

import pytest

from tests.clusters import RECIPES, Cluster, kill, leftovers, ok, refused, until
from tests.support import cli, flags

SHARED_STAGES = ["decode-images", "find-points", "learn-projection"]
MAIN_STAGES = {
    "voting": {
        *SHARED_STAGES,
        "learn-router",
        "route-patches",
        "build-shards",
        "calibrate-index",
        "score-images",
    },
    "loglinear": {"learn-codebook", "count-clusters", "choose-prior", "train-loglinear", "score-images"},
}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster")) as own:
        own.workers = own.start_workers(2)
        yield own


@pytest.fixture(scope="module")
def undisturbed(folders, tmp_path_factory):
    """Each recipe's predictions, from a fit in this process."""
    root = tmp_path_factory.mktemp("undisturbed")
    for name, recipe in RECIPES.items():
        ok("fit", folders[0], root / name, *flags(recipe))
    return {name: ok("predict", root / name, folders[1]) for name in RECIPES}


@pytest.mark.parametrize("recipe", RECIPES)
def test_a_worker_dies_in_each_stage(cluster, folders, undisturbed, tmp_path, recipe):
    model = tmp_path / "model"
    cluster.sabotage(spare=SHARED_STAGES if recipe == "loglinear" else [])
    ok("fit", folders[0], model, *flags(RECIPES[recipe]), *cluster.option)
    assert ok("predict", model, folders[1], *cluster.option) == undisturbed[recipe]
    assert set(cluster.seen("deaths")) >= MAIN_STAGES[recipe]
    assert cluster.redone() == []
    assert leftovers(model) == []


def test_a_worker_dies_in_each_stage_of_a_search_that_sends_queries_to_shards(
    cluster, folders, undisturbed, tmp_path, monkeypatch
):
    ok("fit", folders[0], tmp_path / "model", *flags(RECIPES["voting"]))
    # As if the index were too large for a worker, and the queries many.
    monkeypatch.setattr("dpatch.runtime.runner.cache_for", lambda memory: 0)
    monkeypatch.setattr("dpatch.heads.indexed.TASK_BYTES", 200_000)
    monkeypatch.setattr("dpatch.runtime.exchange._FEW_PIECES", 0)
    cluster.sabotage(spare=[])
    answer = ok("predict", tmp_path / "model", folders[1], *cluster.option, "--workdir", tmp_path / "scratch")
    assert answer == undisturbed["voting"]
    assert set(cluster.seen("deaths")) >= {
        "route-queries",
        "regroup-rows",
        "score-images",
        "merge-neighbours",
    }
    assert list((tmp_path / "scratch").iterdir()) == []


@pytest.mark.parametrize("stage", ["learn-codebook", "train-loglinear"])
def test_a_killed_client_resumes_from_its_checkpoint(cluster, folders, undisturbed, tmp_path, stage):
    command = ("fit", folders[0], tmp_path / "model", *flags(RECIPES["loglinear"]), *cluster.option)
    cluster.sabotage(hold=[stage, 5])
    client = cluster.start("dpatch", *command, environment={"DASK_DPATCH__CHECKPOINT_SECONDS": "0"})
    cluster.wait_until_held()
    assert "another job is writing" in refused(*command)
    kill(client)
    cluster.order(drop=True)
    assert "unfinished" in refused("predict", tmp_path / "model", folders[1])

    resumed = cli(*command)
    assert f"\n{stage}: 5/" in resumed.err
    assert ok("predict", tmp_path / "model", folders[1]) == undisturbed["loglinear"]
    assert cluster.redone() == []
    assert leftovers(tmp_path / "model") == []
    assert "nothing to do" in ok(*command)


def test_the_scheduler_dies(cluster, folders, undisturbed, tmp_path):
    model = tmp_path / "model"
    command = ("fit", folders[0], model, *flags(RECIPES["voting"]))
    cluster.sabotage(hold=["build-shards", 4])
    client = cluster.start("dpatch", *command, *cluster.option, stderr=subprocess.PIPE)
    records = until(lambda: len(found := list(model.glob("work/build-shards-*/[0-9]"))) == 4 and found)
    finished = [json.loads(path.read_text())["result"]["rows"]["segment"] for path in records]
    kill(cluster.scheduler)
    said = client.communicate(timeout=180)[1]
    assert client.returncode == 1
    assert said.splitlines()[-1].startswith("Error: the connection to the scheduler was lost")
    assert "Traceback" not in said, said
    assert "fit: failed in build-shards" in cli("status", model).out

    kill(cluster.workers)
    cluster.order()
    cluster.start_scheduler()
    cluster.workers = cluster.start_workers()
    ok(*command, *cluster.option)
    assert ok("predict", model, folders[1]) == undisturbed["voting"]
    assert all((model / segment).is_dir() for segment in finished)
    assert leftovers(model) == []
