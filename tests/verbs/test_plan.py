import dataclasses

import pytest

from dpatch import InputError
from dpatch.data.given import open_source
from dpatch.model.plan import plan
from dpatch.model.training import Training
from dpatch.runtime.job import Job
from dpatch.runtime.runner import ThreadRunner
from dpatch.runtime.writer import Writer
from dpatch.store.files import Store
from dpatch.verbs.fit import fit
from tests.support import HISTOGRAMS, VOTING

LARGER = {"size": 24, "points": "dense", "patch_size": 7}
SOFT = {"assignment": "soft", "pooling": (1, 2)}


@pytest.mark.parametrize(
    "options",
    [
        VOTING | {"index": "exact"},
        VOTING | {"index": "scan", "rule": "vote"},
        VOTING | {"index": "nndescent"},
        *(HISTOGRAMS | {"rule": rule, "clusters": 256} for rule in ("nearest", "naive-bayes", "loglinear")),
        HISTOGRAMS | SOFT | {"rule": "gaussian", "clusters": 256},
        {"rule": "fisher", "views": "mirror"},
    ],
)
def test_the_plan_is_near_what_is_built(digits, tmp_path, monkeypatch, options):
    training, store = (
        Training.of(open_source(digits.train, digits.train_labels), options | LARGER),
        Store.at(tmp_path),
    )
    sizes, commit = [], Writer.commit
    monkeypatch.setattr(
        Writer, "commit", lambda writer, new: sizes.append(store.size()) or commit(writer, new)
    )
    planned, member = training.plan(), fit(Job(ThreadRunner()), training, store).members[0]
    assert planned.patches == pytest.approx(300 * member.patches, rel=0.1)
    assert planned.model_bytes == pytest.approx(store.size(), rel=0.25)
    assert planned.disk_bytes == pytest.approx(sizes[0], rel=0.25)


def test_a_plan_that_cannot_fit_names_the_setting_to_change(digits, tmp_path):
    training = Training.of(open_source(digits.train, digits.train_labels), VOTING | LARGER)

    def refuse(images, memory):
        planned = plan(dataclasses.replace(training.seen, count=images), 10, training.first)
        planned.refuse_if_too_large(Store.at(tmp_path / "new/m.zarr"), ThreadRunner(memory=memory))

    with pytest.raises(InputError, match="lower shard_size"):
        refuse(3 * 10**6, 10**9)
    with pytest.raises(InputError, match="disk space.*lower size or patches"):
        refuse(10**7, 10**10)
