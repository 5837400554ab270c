"""A new descriptor or head is one class and one line in a table."""

import json

import numpy as np
import pytest

import dpatch
from dpatch.describe import DESCRIPTORS
from dpatch.heads import HEADS
from tests.clusters import Cluster, ok
from tests.support import flags, write_folder
from tests.toys import Lines, Means

TOYS = {"descriptor": "lines", "rule": "means", "size": 8}


@pytest.fixture(autouse=True)
def tables(monkeypatch):
    monkeypatch.setitem(DESCRIPTORS, "lines", Lines)
    monkeypatch.setitem(HEADS, "means", Means)


def nearest_mean(images, labels, tests):
    means = np.stack([images[labels == label].mean(axis=0).ravel() for label in range(10)])
    return np.square(tests.reshape(len(tests), 1, -1) - means).sum(axis=2).argmin(axis=1).astype(str)


def test_every_verb_works_with_them_on_a_cluster(digits, folders, tmp_path):
    model, more = (
        tmp_path / "model",
        write_folder(tmp_path / "more", digits.test[:50], digits.test_labels[:50]),
    )
    paths = sorted(folders[1].glob("*/*"))
    tests = digits.test[[int(path.stem) for path in paths]]
    first = nearest_mean(digits.train, digits.train_labels, tests)
    grown = nearest_mean(
        np.r_[digits.train, digits.test[:50]], np.r_[digits.train_labels, digits.test_labels[:50]], tests
    )
    assert (first != grown).any()
    with Cluster(tmp_path) as cluster:
        cluster.start_workers(2)

        def predicted(path=model):
            return [
                row.split(",")[1] for row in ok("predict", path, folders[1], *cluster.option).splitlines()[1:]
            ]

        ok("fit", folders[0], model, *flags(TOYS), *cluster.option)
        assert cluster.seen("records") and predicted() == first.tolist()
        why = json.loads(
            ok("explain", model, paths[0], "--json", "-o", tmp_path / "why.png", *cluster.option)
        )
        assert why["predicted"]["label"] == first[0] and why["witnesses"][0]["rule"] == "means"
        ok("add", model, more, *cluster.option)
        assert predicted() == grown.tolist()
        ok("remove", model, more, *cluster.option)
        ok("export", model, tmp_path / "copy", *cluster.option)
        assert predicted() == predicted(tmp_path / "copy") == first.tolist()


@pytest.mark.parametrize(
    "options",
    [
        {"descriptor": "lines", "rule": "kernel"},
        {"descriptor": "lines", "rule": "loglinear", "clusters": 64},
        TOYS | {"partner": {"descriptor": "pixels", "rule": "kernel"}},
    ],
)
def test_they_combine_with_what_is_there(digits, options):
    model = dpatch.PatchClassifier(**{"size": 8} | options).fit(digits.train, digits.train_labels)
    assert model.score(digits.test, digits.test_labels) >= 0.7
    why = model.explain(digits.test[0])
    np.testing.assert_allclose(why.contributions.sum(axis=0) + why.bias, why.scores, atol=1e-4)
    assert model.search(digits.train[3], k=1)[0].path == "image 3"
