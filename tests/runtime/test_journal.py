from functools import partial

import dask.config
import numpy as np
import pytest

import dpatch
from dpatch.runtime.journal import Journal
from dpatch.runtime.runner import ThreadRunner
from dpatch.store.files import Store
from dpatch.store.segments import write_segment


@pytest.fixture
def store(tmp_path):
    return Store.at(tmp_path)


def run(store, key="key"):
    """The numbers of the tasks that a new job has to compute."""
    ran = []

    def task(number):
        ran.append(number)
        return {"count": 100 + number, "rows": write_segment(store, f"of-{'abc'[number]}", {"x": np.ones(3)})}

    results = Journal(store, ThreadRunner()).map("stage", key, [partial(task, n) for n in range(3)])
    assert [result["count"] for result in results] == [100, 101, 102]
    return sorted(ran)


def test_work_is_reused_only_under_its_key_and_version(store, monkeypatch):
    assert [run(store), run(store), run(store, "other")] == [[0, 1, 2], [], [0, 1, 2]]
    monkeypatch.setattr(dpatch, "__version__", "99")
    assert run(store) == [0, 1, 2]


def test_damaged_work_is_done_again(store, tmp_path):
    run(store)
    record = tmp_path / "work/stage-key/0"
    record.write_text(record.read_text().replace('"count":100', '"count":700'))
    next(tmp_path.glob("of-c.*/x/c.0")).write_bytes(b"")
    assert run(store) == [0, 2]


def test_a_checkpoint_keeps_the_last_state_alone(store, tmp_path):
    def checkpoint(seconds):
        with dask.config.set({"dpatch.checkpoint-seconds": seconds}):
            return Journal(store, ThreadRunner()).checkpoint("stage", "key")

    checkpoint(3600).save({"step": np.array(0)})
    eager = checkpoint(0)
    assert eager.load() is None
    for step in (1, 2):
        eager.save({"step": np.array(step)})
    assert checkpoint(0).load() == {"step": 2}
    (chunk,) = tmp_path.glob("checkpoint.*/step/c")
    chunk.unlink()
    assert checkpoint(0).load() is None
