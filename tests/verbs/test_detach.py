"""Submitting, watching and stopping jobs on a real cluster, and the checks that come before any work."""

import shutil
import signal

import numpy as np
import pytest
import zarr
from distributed import Client

from tests.clusters import (
    RECIPES,
    Cluster,
    free_port,
    leftovers,
    ok,
    outcome,
    refused,
    status,
    until,
)
from tests.support import cli, flags

RECIPE = flags(RECIPES["voting"])


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster")) as own:
        own.start_workers(2)
        yield own


@pytest.fixture(scope="module")
def fitted(folders, tmp_path_factory):
    """A model from this process, and its predictions."""
    model = tmp_path_factory.mktemp("undisturbed") / "model"
    ok("fit", folders[0], model, *RECIPE)
    return model, ok("predict", model, folders[1])


def test_a_detached_job_outlives_its_client(cluster, folders, fitted, tmp_path):
    model = tmp_path / "model"
    command = ("fit", folders[0], model, *RECIPE, *cluster.option, "--detach")
    cluster.sabotage(hold=["build-shards", 3])
    assert cluster.start("dpatch", *command).wait(180) == 0
    until(lambda: "fit: running in build-shards, at 3/" in ok("status", model))
    assert "another job is writing" in refused(*command)
    cluster.order()
    assert outcome(model) == "finished"

    ok("predict", model, folders[1], "-o", tmp_path / "out.csv", *cluster.option, "--detach")
    assert outcome(model) == "finished"
    assert (tmp_path / "out.csv").read_text() == fitted[1]
    assert "nothing to do" in ok(*command)
    until(lambda: leftovers(model) == [])


@pytest.mark.parametrize("blow", [signal.SIGKILL, signal.SIGTERM], ids=["killed", "shut down"])
def test_a_detached_job_outlives_the_worker_that_drives_it(cluster, folders, fitted, tmp_path, blow):
    def strike(dask_worker):
        import os
        import threading

        if any(key.startswith("dpatch-fit") for key in dask_worker.active_keys):
            if blow == signal.SIGKILL:
                threading.Timer(0.1, os.kill, (os.getpid(), blow)).start()
            else:
                dask_worker.loop.call_later(0.1, dask_worker.close_gracefully, restart=True)
            return dask_worker.address

    model = tmp_path / "model"
    cluster.sabotage(hold=["build-shards", 3])
    with Client(cluster.address, set_as_default=False) as client:
        client.wait_for_workers(2, timeout=180)
        ok("fit", folders[0], model, *RECIPE, *cluster.option, "--detach")
        until(lambda: "build-shards, at 3/" in ok("status", model))
        finished = [name for name in cluster.seen("records") if "build-shards" in name]
        (victim,) = filter(None, client.run(strike).values())
        until(lambda: victim not in client.nthreads())
        cluster.order()
        until(lambda: status(model)["state"] == "finished")
        client.wait_for_workers(2, timeout=180)
    assert ok("predict", model, folders[1]) == fitted[1]
    assert len(finished) == 3 and not set(finished) & set(cluster.redone())


def test_a_cancelled_job_resumes(cluster, folders, fitted, tmp_path):
    model = tmp_path / "model"
    command = ("fit", folders[0], model, *RECIPE, *cluster.option)
    cluster.sabotage(hold=["route-patches", 0])
    ok(*command, "--detach")
    cluster.wait_until_held()
    assert ok("cancel", model) == "fit: cancelled\n"
    assert status(model)["state"] == "cancelled"
    cluster.order(drop=True)
    assert "unfinished work from other inputs or settings" in refused(*command, "--seed", 1)
    ok(*command)
    assert ok("predict", model, folders[1]) == fitted[1]
    assert cluster.redone() == []
    assert ok("cancel", model) == "No job is running.\n"


def test_status_shows_why_a_detached_job_failed(cluster, folders, fitted, tmp_path):
    model = shutil.copytree(fitted[0], tmp_path / "model")
    chunk = next(model.glob("projection.*/*/c.0.0"))
    chunk.write_bytes(b"")
    cluster.sabotage()
    ok("predict", model, folders[1], "-o", tmp_path / "out.csv", *cluster.option, "--detach")
    assert outcome(model) == "failed"
    shown = cli("status", model)
    assert shown.code == 1 and f"{chunk} is damaged" in shown.out
    assert not (tmp_path / "out.csv").exists()
    ok("cancel", model)
    assert ok("status", model) == "finished\n"


def test_paths_out_of_the_workers_reach_are_named(cluster, folders, tmp_path):
    def blind(hidden):
        from dpatch.store.files import Store

        Store.sighted = getattr(Store, "sighted", Store.exists)
        Store.exists = lambda store, name="": store.sighted(name) and not store.url.startswith(hidden)

    with Client(cluster.address, set_as_default=False) as client:
        worker = min(client.nthreads())
        for hidden in (folders[0], tmp_path):
            client.run(blind, str(hidden), workers=[worker])
            line = refused("fit", folders[0], tmp_path / "model", *RECIPE, *cluster.option, "--detach")
            assert line.startswith(f"Error: {hidden}")
            assert f"out of reach of the worker {worker} (not found);" in line
            assert not (tmp_path / "model").exists()
        client.run(blind, (), workers=[worker])


def test_a_cluster_without_workers_or_with_another_dpatch_is_refused(folders, tmp_path):
    with Cluster(tmp_path) as cluster:
        command = ("fit", folders[0], tmp_path / "model", *RECIPE, *cluster.option)
        assert "has no workers; start some" in refused(*command, "--wait", 0)
        cluster.start_workers(environment={"EDITION": "0.0.1 (older)"})
        line = refused(*command)
        assert "the worker tls://127.0.0.1:" in line and "has dpatch 0.0.1 (older)" in line
    assert not (tmp_path / "model").exists()


def test_a_scheduler_that_is_not_there(folders, tmp_path, monkeypatch):
    monkeypatch.setattr("dpatch.runtime.clusters._CONNECT_SECONDS", 0.2)
    address = f"tcp://127.0.0.1:{free_port()}"
    line = refused("fit", folders[0], tmp_path / "model", *RECIPE, "--scheduler", address)
    assert f"cannot reach a scheduler at {address}" in line


def test_index_add_and_compact_detach_too(cluster, folders, tmp_path):
    model, detach = tmp_path / "model", (*cluster.option, "--detach")
    for verb, words, stage in (
        ("index", (folders[1], model), "find-points"),
        ("add", (model, folders[0]), "decode-images"),
        ("compact", (model,), "rewrite-images"),
    ):
        cluster.sabotage(hold=[stage, 0])
        assert ok(verb, *words, *detach).startswith("Submitted")
        until(lambda line=f"{verb}: running in {stage}": line in ok("status", model))
        cluster.order()
        assert outcome(model) == "finished"
    assert all(line in ok("info", model) for line in ("images: 400", "generation: 3", "tiers: 1"))
    assert "relabel it" in refused("add", model, folders[0] / "3", "--label", "4", *detach)


def test_a_detached_embed_is_watched_and_cancelled_through_the_model(cluster, folders, tmp_path):
    model, vectors = tmp_path / "model", tmp_path / "new" / "vectors.zarr"
    ok("fit", folders[0], model, "--rule", "fisher", "--views", "none")
    ok("embed", model, folders[1], "-o", tmp_path / "here.npz")
    command = ("embed", model, folders[1], "-o", vectors, *cluster.option, "--detach")
    cluster.sabotage(hold=["embed-images", 2])
    ok(*command)
    until(lambda: "running in embed-images, at 2/" in ok("status", model))
    assert "another job is writing" in refused(*command)
    assert "cancelled" in ok("cancel", model)
    cluster.order(drop=True)
    ok(*command)
    assert outcome(model) == "finished" and cluster.redone() == []
    assert np.array_equal(zarr.open(vectors)["embedding"][:], np.load(tmp_path / "here.npz")["embedding"])

    (images := shutil.copytree(folders[1] / "3", tmp_path / "images")).joinpath("bad.png").write_text("no")
    ok("embed", model, images, "-o", tmp_path / "there.npz", *cluster.option, "--detach")
    assert outcome(model) == "failed" and "1 images were unreadable" in cli("status", model).out
    assert np.count_nonzero(np.load(tmp_path / "there.npz")["error"]) == 1
