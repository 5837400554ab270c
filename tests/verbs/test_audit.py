import json
import os

import numpy as np
import pytest
from PIL import Image, ImageOps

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
        (str(paths[2]), str(train / "odd/z-larger.jpg"), True),
        (str(test / "smaller.jpg"), str(paths[5]), False),
        (str(test / "trimmed.png"), str(paths[6]), False),
    }
    assert [path for path, _ in found["unreadable"]] == [str(test / "broken.png")]
    assert "z-larger.jpg" in (tmp_path / "audit.html").read_text()
    assert "13 images: 1\n" in cli("audit", model).out
    assert "13 images: 0\n" in cli("audit", model, "--similarity", 1).out
    assert "up to 1" in cli("audit", model, "--similarity", 2).err


CHANGES = {
    "smaller": (lambda image: image.resize((72, 54)), "it has the most pixels"),
    "crop-90": (lambda image: image.crop((2, 9, 110, 90)), "it is not a crop"),
    "crop-70": (lambda image: image.crop((30, 4, 114, 67)), "it is not a crop"),
    "crop-50": (lambda image: image.crop((7, 40, 67, 85)).resize((240, 180)), "it is not a crop"),
    "mirrored-crop": (lambda image: ImageOps.mirror(image.crop((9, 9, 93, 72))), "it is not a crop"),
    "mirrored": (ImageOps.mirror, "its file is the largest"),
    "turned": (lambda image: image.rotate(90, expand=True), "its file is the largest"),
    "tilted": (lambda image: image.rotate(3, Image.Resampling.BILINEAR), "it is not a crop"),
    "tilted-whole": (
        lambda image: image.rotate(-3, Image.Resampling.BILINEAR, True),
        "it has no added border",
    ),
    "border": (lambda image: ImageOps.expand(image, 12, 255), "it has no added border"),
}


def groups_of(images, tmp_path):
    """Each group's members by their rows, the one to keep first."""
    audit = dpatch.index_images([np.asarray(image) for image in images], tmp_path / "model.zarr").audit()
    return sorted([int(path.split()[1]) for path in group.members] for group in audit.groups)


def test_each_kind_of_copy_is_found_and_its_source_is_kept(tmp_path):
    paths, expected = write_scenes(tmp_path / "images"), []
    for seed, (name, (change, reason)) in enumerate(CHANGES.items()):
        change(scene(seed)).save(copy := paths[seed].with_name(f"0-{name}.jpg"))
        expected.append(
            {"members": [str(paths[seed]), str(copy)], "keep": str(paths[seed]), "reason": reason}
        )
    found = dpatch.index_images(tmp_path / "images", tmp_path / "model.zarr").audit().summary()
    assert sorted(found["groups"], key=str) == sorted(expected, key=str)
    assert sorted([pair["original"], pair["path"]] for pair in found["duplicates"]) == sorted(
        group["members"] for group in expected
    )


def test_crops_join_their_source_but_not_each_other(tmp_path):
    left, right, middle = (0, 0, 84, 63), (36, 27, 120, 90), (36, 27, 84, 63)
    images = [scene(0).crop(left), scene(0).crop(right), scene(0)]
    images += [scene(1).crop(box) for box in (left, right, middle)]
    assert groups_of(images, tmp_path) in ([[2, 0, 1], [3, 5]], [[2, 0, 1], [4, 5]])


def test_a_slow_change_is_not_one_group(tmp_path):
    first, last = (np.asarray(scene(seed), float) - 128 for seed in (0, 1))
    angles = np.linspace(0, np.pi / 2, 12)
    frames = [np.clip(128 + np.cos(a) * first + np.sin(a) * last, 0, 255).astype(np.uint8) for a in angles]
    groups = groups_of(frames, tmp_path)
    assert len(groups) > 1 and not any({0, 11} <= set(group) for group in groups)


def test_many_copies_are_one_group(tmp_path):
    rng = np.random.default_rng(0)
    noisy = [np.clip(scene(0) + rng.normal(0, 2, (90, 120)), 0, 255).astype(np.uint8) for _ in range(15)]
    (group,) = groups_of([scene(0)] * 15 + noisy + [scene(0).crop((5, 5, 89, 68)), scene(1)], tmp_path)
    assert sorted(group) == list(range(31))


def test_the_models_image_is_kept_and_its_own_file_is_no_copy(tmp_path):
    paths = write_scenes(tmp_path / "train", 3)
    scene(9).crop((20, 10, 80, 55)).save(crop := tmp_path / "train/odd/crop.png")
    scene(9).save(whole := tmp_path / "whole.png")
    model = dpatch.index_images(tmp_path / "train", tmp_path / "model.zarr")
    audit = model.audit([whole, again := paths[0].parent / ".." / "even" / paths[0].name])
    assert [(group.members, group.reason) for group in audit.groups] == [
        ([str(crop), str(whole)], "it is in the model")
    ]
    assert [os.path.realpath(path) for path in audit.shared] == [os.path.realpath(again)]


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
