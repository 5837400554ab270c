import json

import numpy as np
import pytest

import dpatch
from tests.scenes import scene, write_scenes
from tests.support import HISTOGRAMS, VOTING, cli


def test_copies_are_found_within_a_collection_and_across(tmp_path):
    paths, train, test = write_scenes(tmp_path / "train"), tmp_path / "train", tmp_path / "test"
    scene(2).resize((200, 150)).save(train / "odd/z-larger.jpg")
    test.mkdir()
    scene(5).resize((72, 54)).save(test / "smaller.jpg")
    scene(6).crop((4, 2, 116, 87)).point(lambda value: 0.7 * value).save(test / "trimmed.png")
    scene(50).save(test / "new.png")
    (test / "broken.png").write_bytes(b"not an image")
    cli("index", train, model := tmp_path / "model.zarr", "--index", "scan")

    found = json.loads(cli("audit", model, test, "--json", "-o", tmp_path / "audit.html").out)
    assert {(pair["path"], pair["original"], pair["held"]) for pair in found["duplicates"]} == {
        (str(train / "odd/z-larger.jpg"), str(paths[2]), True),
        (str(test / "smaller.jpg"), str(paths[5]), False),
        (str(test / "trimmed.png"), str(paths[6]), False),
    }
    assert [path for path, _ in found["unreadable"]] == [str(test / "broken.png")]
    assert "z-larger.jpg" in (tmp_path / "audit.html").read_text()
    assert "13 images: 1\n" in cli("audit", model).out
    assert "13 images: 0\n" in cli("audit", model, "--similarity", 1).out
    assert "up to 1" in cli("audit", model, "--similarity", 2).err


def test_a_collection_without_labels_has_no_suspects(tmp_path):
    images = [np.asarray(scene(seed)) for seed in (0, 1, 2, 1)] + [np.zeros((90, 120), np.uint8)]
    audit = dpatch.index_images(images, tmp_path / "model.zarr").audit()
    assert [pair[:2] for pair in audit.duplicates] == [("image 3", "image 1")] and audit.suspects is None
    assert audit.to_xarray().sizes == {"pair": 1, "suspect": 0}
    assert len(dpatch.plot(audit).axes) == 2


def test_one_image_is_no_duplicate_of_itself(tmp_path):
    assert dpatch.index_images([np.asarray(scene(0))], tmp_path / "model.zarr").audit().duplicates == []


@pytest.mark.parametrize("recipe", [VOTING | {"position": 0.5}, HISTOGRAMS | {"rule": "naive-bayes"}])
def test_changed_labels_head_the_suspects(digits, recipe):
    labels, changed = digits.train_labels.copy(), np.arange(7, 300, 20)
    labels[changed] = (labels[changed] + 1 + changed % 9) % 10
    audit = dpatch.PatchClassifier(**recipe).fit(digits.train, labels).audit()
    truths = {f"image {row}": digits.train_labels[row] for row in changed}
    first = audit.suspects[: len(changed)]
    assert sum(truths.get(suspect.path) == suspect.voted for suspect in first) >= 0.8 * len(changed)
    assert all(suspect.votes > suspect.own_votes for suspect in audit.suspects)


def test_a_cluster_gives_the_same_answers(digits):
    def answers():
        recipe = HISTOGRAMS | {"rule": "nearest", "partner": {"rule": "kernel", "position": 0.5}}
        model = dpatch.PatchClassifier(**recipe).fit(digits.train[:60], digits.train_labels[:60])
        results = model.audit(digits.train[:3]), model.search(digits.test[0]), model.explain(digits.test[0])
        return [result.summary() for result in results]

    alone = answers()
    with dpatch.local_cluster(1):
        assert answers() == alone
    assert len(alone[0]["duplicates"]) >= 3
