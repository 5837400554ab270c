"""Sources, stores, models and outputs on an S3 server."""

import pytest

import dpatch
from dpatch.store import lock
from dpatch.store.files import Store
from tests.clusters import Cluster, ok, outcome, refused, s3_server
from tests.stalls import Stall, s3_writes
from tests.support import VOTING, flags, write_folder

RECIPE = flags(VOTING | {"index": "exact"})


@pytest.fixture(scope="module")
def environment():
    with s3_server() as own:
        yield own


@pytest.fixture(scope="module")
def local(digits, tmp_path_factory):
    root = tmp_path_factory.mktemp("local")
    for name, rows in (("train", slice(30)), ("more", slice(30, 40))):
        write_folder(root / name, digits.train[rows], digits.train_labels[rows])
    return root


@pytest.fixture(scope="module")
def s3(environment, local):
    system = Store.at("s3://digits").system
    system.mkdir("digits")
    for name in ("train", "more"):
        system.put(str(local / name), f"digits/{name}", recursive=True)
    return system


@pytest.fixture(scope="module")
def answer(local):
    ok("fit", local / "train", local / "model", *RECIPE)
    return ok("predict", local / "model", local / "more")


def test_a_models_whole_life(s3, local, answer, monkeypatch):
    model = "s3://digits/model"
    ok("ingest", "s3://digits/train", "s3://digits/store")
    ok("fit", "s3://digits/store", model, *RECIPE)
    assert "nothing to do" in ok("fit", "s3://digits/store", model, *RECIPE)
    lock.acquire(Store.at(model))  # by a writer that then dies
    with monkeypatch.context() as patch:
        patch.setattr(lock, "LEASE_SECONDS", 0.1)
        assert "40 images" in ok("add", model, "s3://digits/more")
    assert "30 images" in ok("remove", model, "s3://digits/more")
    ok("compact", model)
    ok("export", "--include-patches", model, "s3://digits/model-export")
    ok("predict", "s3://digits/model-export", local / "more", "-o", "s3://digits/out.csv")
    assert s3.cat("digits/out.csv").decode() == answer
    assert "is whole" in ok("verify", model)
    root = s3.cat(f"{model}/zarr.json").decode()
    assert [name for name in Store.at(model).names() if f'"{name}"' not in root] == ["zarr.json"]

    (chunk,) = s3.glob(f"{model}/shard.*/levels/c.0.0")
    s3.pipe_file(chunk, b"")
    assert f"{chunk} is damaged" in refused("verify", model)
    s3.rm_file(chunk)
    assert f"{chunk} is missing" in refused("verify", model)


def test_an_add_that_stalls_at_its_commit_fails_and_harms_nothing(s3, local, digits, tmp_path, monkeypatch):
    model = "s3://digits/contested"
    ok("fit", local / "train", model, *RECIPE)
    other = write_folder(tmp_path, digits.train[40:45], digits.train_labels[40:45])
    stall = Stall(monkeypatch, lambda write: write == "PutObject contested/zarr.json")
    s3_writes(monkeypatch, stall)
    with stall.running(lambda: dpatch.load(model).add(local / "more")) as stalled:
        assert "35 images" in ok("add", model, other)
    assert "is whole" in ok("verify", model)
    assert "another writer took" in str(stalled.exception())
    assert "45 images" in ok("add", model, local / "more")


def test_an_empty_folder_from_a_console_takes_a_store(s3, local):
    s3.call_s3("put_object", Bucket="digits", Key="console/", Body=b"")
    ok("ingest", local / "more", "s3://digits/console")
    assert "is whole" in ok("verify", "s3://digits/console")


def test_a_detached_fit(s3, environment, local, answer, tmp_path):
    with Cluster(tmp_path) as cluster:
        cluster.start_workers(environment=environment)
        cluster.sabotage(hold=["find-points", 0])
        command = ("fit", "s3://digits/train", "s3://digits/detached", *RECIPE)
        ok(*command, *cluster.option, "--detach")
        cluster.wait_until_held()
        assert "another job is writing" in refused(*command)
        cluster.order()
        assert outcome("s3://digits/detached") == "finished"
    assert ok("predict", "s3://digits/detached", local / "more") == answer


def test_a_wrong_bucket_or_a_failing_server_is_one_line(s3, local, answer, monkeypatch):
    from botocore.exceptions import NoCredentialsError

    assert "check the bucket" in refused("fit", local / "train", "s3://absent/model", *RECIPE)
    assert "check the bucket" in refused(
        "predict", local / "model", local / "more", "-o", "s3://absent/a.csv"
    )

    async def fail(*_, **__):
        raise NoCredentialsError

    monkeypatch.setattr("aiobotocore.client.AioBaseClient._make_api_call", fail)
    assert "Unable to locate credentials; check the bucket" in refused("info", "s3://digits/model")
