"""A small transformer with random weights stands in for a pretrained one, except in the last test."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from sklearn.datasets import load_sample_images

import dpatch
from dpatch import InputError, PatchClassifier
from dpatch.networks import Session, load_network
from tests.clusters import Cluster, leftovers, ok, outcome, refused
from tests.networks.checkpoints import PATCH, random_checkpoint, write_checkpoint
from tests.networks.test_exported import pool, write
from tests.scenes import scene, write_scenes
from tests.support import cli, flags, write_folder

SMALL = {"network_size": 4 * PATCH}


@pytest.fixture
def network(tmp_path):
    return write_checkpoint(tmp_path / "checkpoint", *random_checkpoint())


@pytest.fixture
def passes(monkeypatch):
    shapes, run = [], Session.__call__
    monkeypatch.setattr(
        Session, "__call__", lambda self, image: shapes.append(image.shape[:2]) or run(self, image)
    )
    return shapes


@pytest.mark.parametrize("rule", ["fisher", "kernel", "loglinear"])
def test_a_model_lives_its_life_without_the_checkpoint(rule, network, digits, folders, tmp_path):
    model, more = (
        tmp_path / "model",
        write_folder(tmp_path / "more", digits.test[:20], digits.test_labels[:20]),
    )
    ok("fit", folders[0], model, "--network", network, "--rule", rule, *flags(SMALL))
    assert leftovers(model) == [] and "nothing to do" in ok(
        "fit", folders[0], model, "--network", network, "--rule", rule, *flags(SMALL)
    )
    checksum = load_network(network).about.checksum
    shutil.rmtree(network)
    loaded = dpatch.load(model)
    (member,), first = loaded.info()["members"], loaded.predict_proba(digits.test)
    assert (member["network"], member["network_sha256"]) == ("checkpoint", checksum)
    assert loaded.score(folders[1]) > 0.6 and np.array_equal(
        loaded.predict_proba(digits.test[7:8]), first[7:8]
    )
    why = loaded.explain(digits.test[0])
    np.testing.assert_allclose(why.contributions.sum(axis=0) + why.bias, why.scores, atol=1e-3)
    assert len(why.contributions) == 17 and all(one.patch.box[2] == 2 for one in why.witnesses)
    ok("add", model, more)
    assert not np.array_equal(dpatch.load(model).predict_proba(digits.test), first)
    for command in (
        ("remove", model, more),
        ("compact", model),
        ("export", model, tmp_path / "copy", "--include-patches"),
    ):
        ok(*command)
    np.testing.assert_allclose(dpatch.load(tmp_path / "copy").predict_proba(digits.test), first, atol=0.04)
    assert str(tmp_path) not in (tmp_path / "copy/zarr.json").read_text()


def test_each_image_and_view_is_run_once_for_all_stages_and_folds(network, digits, passes, tmp_path):
    images, labels = digits.train[:60], digits.train_labels[:60]
    classifier = PatchClassifier(network=network, rule="fisher", views="mirror", workdir=tmp_path, **SMALL)
    classifier.validate(images, labels)
    assert len(passes) == 120
    passes.clear()
    choice = PatchClassifier(network=network, views="none", **SMALL).fit(images, labels).info()["choice"]
    assert (
        60 < len(passes) <= 90
        and "network" in choice[-1]
        and any("Fisher vectors: loss" in line for line in choice)
    )


def test_the_aspect_ratio_is_kept(network, passes):
    images = np.random.default_rng(0).random((4, 20, 80))
    classifier = PatchClassifier(network=network, rule="fisher", **SMALL).fit(images, [0, 1, 0, 1])
    assert set(passes) == {(2 * PATCH, 8 * PATCH)}
    assert classifier.transform(images).shape[0] == 4


def test_a_network_of_one_size_gets_a_padded_image(tmp_path, passes):
    network = write(tmp_path / "maps.onnx", [pool(8)], ["map8"], (1, 3, 36, 36))
    images = np.random.default_rng(0).random((8, 10, 20)) / 2 + np.arange(8)[:, None, None] % 2 / 2
    classifier = PatchClassifier(network=network, rule="fisher").fit(images, np.arange(8) % 2)
    assert set(passes) == {(36, 36)} and len(classifier.explain(images[0]).contributions) == 2 * 4
    assert classifier.score(images, np.arange(8) % 2) == 1


def test_its_settings_give_the_same_model_and_other_weights_another(network, folders, tmp_path):
    ok("fit", folders[1], first := tmp_path / "first", "--network", network, *flags(SMALL))
    (recipe := tmp_path / "recipe.toml").write_text(ok("info", first, "--settings"))
    ok("fit", folders[1], again := tmp_path / "again", "--config", recipe)
    assert ok("predict", again, folders[0]) == ok("predict", first, folders[0])
    config, weights = random_checkpoint()
    write_checkpoint(Path(network), config, {name: 2 * tensor for name, tensor in weights.items()})
    assert "--overwrite" in refused("fit", folders[1], again, "--config", recipe)


def test_a_detached_job_needs_the_checkpoint_only_on_the_client(network, folders, tmp_path, monkeypatch):
    words = ["--network", "checkpoint", "--rule", "fisher", "--views", "mirror", *flags(SMALL)]
    with Cluster(tmp_path) as cluster:
        cluster.start_workers(2)
        # The workers have another current folder.
        shutil.move(network, (client := tmp_path / "client") / "checkpoint")
        monkeypatch.chdir(client)
        ok("fit", folders[1], "here", *words)
        ok("fit", folders[1], "there", *words, *cluster.option, "--detach")
        assert outcome(client / "there") == "finished"
        assert ok("predict", "there", folders[0], *cluster.option) == ok("predict", "here", folders[0])


def test_what_a_network_cannot_do_gets_one_line(network, folders, tmp_path):
    for options, cause in [
        ({"network": "dinov2"}, "give dinov2-small"),
        ({"network": network, "distance": "tangent", "rule": "kernel"}, "no tangents"),
        ({"network": network, "depths": 99}, "has the depths"),
        ({"network": network, "descriptor": "pixels"}, "uses no network"),
        ({"descriptor": "network"}, "give --network"),
    ]:
        assert cause in refused("fit", folders[1], tmp_path / "model", *flags(options))
    with pytest.raises(InputError, match="use the solver lbfgs"):
        PatchClassifier(rule="fisher", solver="gis").fit(folders[1])


def test_dinov2_small_classifies_and_searches(tmp_path):
    china, flower = load_sample_images().images
    crops = [
        one[y : y + 100, x : x + 130] for y in (120, 200) for x in (180, 240, 300) for one in (china, flower)
    ]
    folder = write_folder(tmp_path / "train", crops[:8], ["tower", "flower"] * 4)
    done = cli("fit", folder, tmp_path / "model", "--network", "dinov2-small", "--views", "none")
    assert done.code == 0 and "--network dinov2-small," not in done.err
    assert dpatch.load(tmp_path / "model").predict(crops[8:]).tolist() == ["tower", "flower"] * 2

    paths = write_scenes(tmp_path / "scenes")
    ok("index", tmp_path / "scenes", tmp_path / "index", "--network", "dinov2-small")
    scene(3).save(tmp_path / "query.png")
    best = json.loads(
        ok("search", tmp_path / "index", tmp_path / "query.png", "--box", "30,20,70,50", "--json")
    )[0]
    assert best["path"] == str(paths[3]) and (best["x"], best["y"]) == pytest.approx((30, 20), abs=3)
