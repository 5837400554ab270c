import json

import numpy as np
import pytest
from PIL import Image

import dpatch
from dpatch.data.batches import UsersImages
from dpatch.data.given import open_source
from dpatch.features.boxes import in_pixels, unturned
from dpatch.features.planes import turned
from dpatch.heads.scoring import score
from dpatch.runtime.job import Job
from dpatch.runtime.runner import ThreadRunner
from tests.support import HISTOGRAMS, VOTING, cli

SOFT = {"assignment": "soft", "pooling": (1, 3), "square_root": True, "scales": (7, 12), "colour": True}
RECIPES = {
    "vote": VOTING | {"rule": "vote"},
    "kernel": VOTING,
    "tangent": VOTING | {"distance": "tangent"},
    "routed": VOTING | {"index": "scan", "shard_size": 1024, "recall": 0.8},
    "nearest": HISTOGRAMS | {"rule": "nearest", "augment": "mirror"},
    "naive-bayes": HISTOGRAMS | {"rule": "naive-bayes"},
    "gaussian": HISTOGRAMS | {"rule": "gaussian", "pooling": (1, 2)},
    "loglinear": HISTOGRAMS | SOFT | {"prior_variance": 100},
    "fisher": {"rule": "fisher", "views": "mirror", "size": 32, "clusters": 16},
    "auto": {"clusters": 32},
    "partners": HISTOGRAMS | SOFT | {"prior_variance": 100, "partner": {"rule": "kernel", "position": 0.5}},
    "with nearest": VOTING | {"partner": {"rule": "nearest", "clusters": 32}},
}


def real_scores(model, image):
    (scored,) = score(
        Job(ThreadRunner()), model.members, UsersImages(open_source([image]), model.preparation)
    )
    return model.combined(scored.scores)[0]


@pytest.fixture(scope="module")
def voting(folders, tmp_path_factory):
    path = tmp_path_factory.mktemp("explain") / "model.zarr"
    dpatch.PatchClassifier(**VOTING).fit(folders[0]).save(path)
    return path


@pytest.mark.parametrize("name", RECIPES)
def test_the_parts_add_up_to_the_score(digits, name):
    model = dpatch.PatchClassifier(**RECIPES[name]).fit(digits.train[:100], digits.train_labels[:100])
    for image in (digits.test[0], np.kron(digits.test[1], np.ones((3, 5), np.uint8))):
        why, scores = model.explain(image), real_scores(model.model_, image)
        close = {"rtol": 1e-5, "atol": 1e-5 * np.abs(scores).max()}
        np.testing.assert_allclose(why.contributions.sum(axis=0) + why.bias + why.whole, scores, **close)
        np.testing.assert_allclose(why.probabilities, model.predict_proba([image])[0], atol=1e-4)
        assert why.predicted == model.predict([image])[0] != why.rival
        assert why.whole.any() == bool(why.neighbours) == ("nearest" in name)
        assert bool(why.witnesses) == (name != "nearest")
        data = why.to_xarray()
        mapped = data.evidence.sum(("y", "x")) + (data.bias + data.whole).sel(label=data.side)
        common = why.contributions.mean(axis=1).sum()
        np.testing.assert_allclose(mapped + common, scores[list(why.sides)], **close)
    assert dpatch.plot(why).encoded().startswith(b"\x89PNG")


@pytest.mark.parametrize("copy", range(8))
def test_a_box_in_a_turned_copy_is_traced_back(copy):
    image = np.zeros((20, 30, 1))
    image[2:7, 4:12] = 1
    rows, columns, _ = np.nonzero(seen := turned(image, copy))
    box = np.array([columns.min(), rows.min(), np.ptp(columns) + 1, np.ptp(rows) + 1])
    relative = box / in_pixels(np.ones(4), seen.shape)
    np.testing.assert_allclose(in_pixels(unturned(relative, copy), image.shape), [4, 2, 8, 5])


def test_matches_are_placed_in_the_users_own_pixels():
    small = np.random.default_rng(0).integers(0, 256, (4, 16, 24), np.uint8)
    images = np.kron(small, np.ones((1, 3, 3), np.uint8))
    recipe = VOTING | {"rule": "vote", "patch_size": 5, "margin": 0, "augment": "rotate", "patches": 240}
    model = dpatch.PatchClassifier(**recipe).fit(images, list("abcd"))
    why = model.explain(np.rot90(images[2][:, ::-1]))
    assert why.predicted == "c" and len(why.witnesses) == 3
    for witness in why.witnesses:
        assert (witness.match.path, witness.copy, witness.match.pixels[2:]) == ("image 2", 3, (15, 15))
        x, y, width, height = witness.match.pixels
        theirs = images[2, y : y + height, x : x + width, None]
        np.testing.assert_array_equal(turned(theirs, 3), witness.patch.crop())


def test_a_cover_gives_little_evidence(digits, voting):
    model, image = dpatch.load(voting), np.kron(digits.test[0], np.ones((2, 2), np.uint8))
    covered = np.hstack([image, np.random.default_rng(0).integers(0, 256, image.shape, np.uint8)])
    evidence = model.explain(covered).evidence(str(digits.test_labels[0]))
    assert evidence[:, 16:].sum() < evidence[:, :16].sum()


def test_removed_classes_keep_the_columns_straight(folders, digits):
    model = dpatch.PatchClassifier(**VOTING).fit(folders[0]).remove(folders[0] / "0")
    why = model.explain(digits.test[3], rival=9)
    np.testing.assert_allclose(why.scores, real_scores(model.model_, digits.test[3]))
    assert why.rival == "9" and "0" not in why.classes
    assert all(witness.match.label == witness.label for witness in why.witnesses)


def test_top_clusters_show_what_sets_a_class_apart():
    images = np.random.default_rng(0).integers(0, 20, (20, 16, 16), np.uint8)
    images[:10, 8, :], images[10:, :, 8] = 255, 255
    recipe = HISTOGRAMS | {"clusters": 16, "patch_size": 5, "prior_variance": 100}
    model = dpatch.PatchClassifier(**recipe).fit(images, ["across"] * 10 + ["down"] * 10)
    across, down = clusters = model.top_clusters(1)
    for cluster, axis, rows in ((across, 1, range(10)), (down, 0, range(10, 20))):
        patch = cluster.tiles[:, 22:44, 22:44].mean(axis=(0, 3))
        assert patch.mean(axis=axis).max() > 250 and cluster.weight > 0
        assert set(cluster.paths) <= {f"image {row}" for row in rows}
    assert len(dpatch.plot(clusters).axes) == 2


@pytest.mark.parametrize(("suffix", "start"), [("png", b"\x89PNG"), ("html", b"<!doctype"), ("PDF", b"%PDF")])
def test_the_command_draws_and_prints(voting, folders, tmp_path, suffix, start):
    image, target = next((folders[1] / "3").iterdir()), tmp_path / f"why.{suffix}"
    summary = json.loads(cli("explain", voting, image, "-o", target, "--rival", 5, "--json").out)
    assert target.read_bytes().startswith(start)
    assert (summary["path"], summary["rival"]["label"]) == (str(image), "5")
    assert summary["witnesses"][0]["match"]["path"] in cli("explain", voting, image).out


def test_an_exported_model_explains_without_its_images(voting, digits, tmp_path):
    assert cli("export", voting, tmp_path / "lean.zarr", "--include-patches").code == 0
    why = dpatch.load(tmp_path / "lean.zarr").explain(digits.test[0])
    np.testing.assert_array_equal(why.scores, dpatch.load(voting).explain(digits.test[0]).scores)
    assert why.witnesses and not any(witness.match for witness in why.witnesses)
    assert dpatch.plot(why).encoded()


def test_bad_requests_get_one_line(voting, folders, tmp_path):
    Image.new("L", (8, 8)).save(image := tmp_path / "image.png")
    (tmp_path / "broken.png").write_bytes(b"not an image")
    for words, cause in [
        ([folders[1], "-o", tmp_path / "why.png"], "at most 10 results"),
        ([tmp_path / "broken.png"], "broken.png"),
        ([image, "-o", image], "one of the inputs"),
        ([image, "-o", tmp_path / "why.txt"], "end the name with"),
        ([image, "--rival", "cat"], "no class 'cat'"),
    ]:
        done = cli("explain", voting, *words)
        assert done.code == 1 and cause in done.err and done.err.count("\n") == 1


def test_blank_background_is_no_evidence():
    rng, labels = np.random.default_rng(0), np.arange(60) % 2
    images = np.zeros((60, 32, 32))
    images[:, 12:20, 12:20] = rng.random((60, 8, 8)) / 2
    images[labels == 1, 14:18, 12:20] += 0.5
    recipe = HISTOGRAMS | {"size": 32, "clusters": 32, "pooling": (1, 2), "square_root": True}
    why = dpatch.PatchClassifier(**recipe).fit(images[2:], labels[2:]).explain(images[1])
    evidence = np.abs(why.to_xarray().evidence.diff("side").squeeze().values)
    assert evidence[:5].mean() < 0.02 * evidence[12:20, 12:20].mean()


def test_many_images_at_once(voting, folders, tmp_path):
    paths = sorted(folders[1].glob("3/*.png"))[:3]
    model = dpatch.load(voting)
    assert [why.summary() for why in model.explain(paths)] == [
        model.explain(path).summary() for path in paths
    ]
    for verb in ("explain", "search"):
        each = [json.loads(cli(verb, voting, path, "--json").out) for path in paths]
        assert json.loads(cli(verb, voting, *paths, "--json", "-o", tmp_path / "all.pdf").out) == each
