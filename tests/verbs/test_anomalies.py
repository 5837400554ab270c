"""The commands, with a detector."""

import csv
import io
import json
import shutil

import numpy as np
import pytest
import tifffile
from PIL import Image
from sklearn.metrics import roc_auc_score

import dpatch
from dpatch.images.locations import relative_names
from tests.clusters import Cluster, leftovers, ok, refused
from tests.networks.checkpoints import PATCH, random_checkpoint, write_checkpoint
from tests.parts import washer, write_parts
from tests.support import cli

PIXELS = ("--task", "anomaly", "--network", "none", "--false-alarms", 0.05)


@pytest.fixture(scope="module")
def parts(tmp_path_factory):
    return write_parts(tmp_path_factory.mktemp("parts"))


@pytest.fixture(scope="module")
def model(parts, tmp_path_factory):
    said = ok("fit", parts / "train", path := tmp_path_factory.mktemp("detector") / "model", *PIXELS)
    assert "30 good images" in said and "at most 5% false alarms" in said and "The strangest" in said
    return path


def rows_of(text):
    return list(csv.DictReader(io.StringIO(text)))


def test_predict_writes_rows_maps_overlays_and_boxes(model, parts, tmp_path):
    images, maps = shutil.copytree(parts / "test", tmp_path / "test"), tmp_path / "maps"
    Image.fromarray(washer(5, "spot")[0]).resize((200, 190)).save(images / "spot/large.png")
    (images / "good/torn.png").write_bytes(b"not an image")
    done = cli("predict", model, images, "--maps", maps)
    rows = {row["path"].removeprefix(f"{images}/"): row for row in rows_of(done.out)}
    assert done.code == 1 and list(rows.pop("good/torn.png").values())[1:4] == ["", "", ""]
    assert list(rows["good/000.png"]) == ["path", "predicted", "score", "p_value", "error"]
    for name, row in rows.items():
        scores, boxes = (
            tifffile.imread(maps / f"{name}.scores.tiff"),
            json.loads((maps / f"{name}.regions.json").read_text()),
        )
        assert scores.dtype == np.float32 and scores.shape == Image.open(images / name).size[::-1]
        assert (row["predicted"] == "anomalous") == (float(row["p_value"]) <= 0.05) == bool(boxes["regions"])
        assert row["predicted"] == "anomalous" or name.startswith("good")
        for box in boxes["regions"][:1]:
            assert scores[box["y"] :, box["x"] :][: box["height"], : box["width"]].max() == scores.max()
        assert Image.open(maps / f"{name}.overlay.png").width == 320
    assert "taken for images" in refused("predict", model, images, "--maps", images / "maps")
    assert "or a model" in refused("predict", model, images, "--maps", model / "maps")
    assert "no classes" in refused("predict", model, images, "--all-classes")


def test_the_names_of_maps_are_distinct_and_stay_in_their_folder():
    assert relative_names(["/a/b/x.png", "/a/c/x.png", "/a/c/X.png"]) == ["b/x.png", "c/x.png", "c/X.png.2"]
    assert relative_names(["/a/x.png"]) == ["x.png"]
    inside = [f"zip://{name}::file:///a.zip" for name in ("../../x.png", "y.png")]
    assert relative_names(inside) == ["_/_/x.png", "y.png"]


def test_evaluate_reads_the_layout_of_mvtec(model, parts, tmp_path):
    found = json.loads(ok("evaluate", model, parts / "test", "--json", "--report", tmp_path / "report.html"))
    paths, detector = sorted(parts.glob("test/*/*")), dpatch.load(model)
    masks = [parts / "ground_truth" / path.parent.name / f"{path.stem}_mask.png" for path in paths]
    marked = [np.asarray(Image.open(mask)) if mask.exists() else np.zeros((64, 64), bool) for mask in masks]
    assert found["auc"] == roc_auc_score([mask.any() for mask in marked], -detector.score_samples(paths)) == 1
    assert found["pixel_auc"] == pytest.approx(
        roc_auc_score(np.ravel(marked), np.ravel(detector.maps(paths))), abs=1e-4
    )
    assert found["false_alarm_rate"] == np.mean(detector.predict(paths[:6]) < 0) and found["aupro"] > 0.8
    assert {kind: own["detection_rate"] for kind, own in found["kinds"].items()} == {"scratch": 1, "spot": 1}
    assert all(
        f'id="{name}"' in (tmp_path / "report.html").read_text() for name in ("roc", "scores", "kinds")
    )

    renamed = shutil.copytree(parts / "ground_truth", tmp_path / "masks")
    for mask in list(renamed.glob("*/*")):
        mask.rename(mask.with_name(mask.name.replace("_mask", "")))
    assert json.loads(ok("evaluate", model, parts / "test", "--json", "--masks", renamed)) == found
    (renamed / "spot/003.png").unlink()
    assert "no mask for" in refused("evaluate", model, parts / "test", "--masks", renamed)


def test_evaluate_says_when_good_images_differ_and_when_none_is_named(model, parts, tmp_path):
    for kind, images in {"fine": range(12), "<b>dent": range(12, 14)}.items():
        (tmp_path / "test" / kind).mkdir(parents=True)
        for seed in images:
            Image.fromarray(washer(seed + 70)[0] // 2).save(tmp_path / "test" / kind / f"{seed}.png")
    assert "means good" in refused("evaluate", model, tmp_path / "test")
    said = ok("evaluate", model, tmp_path / "test", "--positive", "<b>dent", "--report", tmp_path / "a.html")
    page = (tmp_path / "a.html").read_text()
    assert (
        "differ from the training images" in said and "The worst mistakes" in page and "<b>dent" not in page
    )
    assert "differ from" not in ok("evaluate", model, parts / "test")
    assert "trained on them: 30" in ok("evaluate", model, parts / "train")


def test_explain_prints_and_draws(model, parts, tmp_path):
    image = parts / "test/scratch/000.png"
    found = json.loads(ok("explain", model, image, "--json", "-o", tmp_path / "why.html"))
    assert found["predicted"] == "anomalous" and "train/good" in found["findings"][0]["match"]["path"]
    assert "Nearest good patch in" in ok("explain", model, parts / "test/good", "-o", tmp_path / "why.pdf")


def test_what_may_hold_defects_is_not_trained_on(model, parts, tmp_path):
    assert "parts of a data set" in refused("fit", parts, tmp_path / "a", *PIXELS)
    assert "only the good ones" in refused("fit", parts / "test", tmp_path / "a", *PIXELS)
    assert "only the good ones" in refused("add", model, parts / "test")
    assert "parts of a data set" in refused("add", model, parts)
    for folder in ("train", "train/good"):
        assert "--task anomaly" in refused("fit", parts / folder, tmp_path / "a")
    assert "is for classifiers" in refused("validate", parts / "train", "--task", "anomaly")
    table = tmp_path / "parts.csv"
    table.write_text(
        "path,label\n" + "".join(f"{path},{path.parent.name}\n" for path in parts.glob("test/*/*"))
    )
    assert "6 good images" in ok("fit", table, tmp_path / "a", *PIXELS, "--where", "label=good")
    assert "--overwrite" in refused("fit", parts / "train", model, *PIXELS[:-1], 0.1)


def test_a_detector_lives_its_life(model, parts, tmp_path):
    model, spot = shutil.copytree(model, tmp_path / "model"), parts / "test/spot/000.png"

    def scores(model):
        return [float(row["score"]) for row in rows_of(ok("predict", model, parts / "test"))]

    first = scores(model)
    assert "31 good images" in ok("add", model, spot) and ",normal," in ok("predict", model, spot)
    ok("remove", model, spot)
    assert scores(model) == first
    ok("compact", model)
    assert scores(model) == pytest.approx(first, rel=0.02) and "threshold" in ok("info", model)
    assert "--include-patches" in refused("export", model, tmp_path / "lean")
    ok("export", model, tmp_path / "lean", "--include-patches")
    assert scores(tmp_path / "lean") == scores(model) and "train/good" not in ok("info", tmp_path / "lean")
    assert "anomalous" in ok("explain", tmp_path / "lean", spot, "-o", tmp_path / "why.png")
    assert "003.png" in ok("search", model, parts / "train/good/003.png", "-k", 1) and ok("verify", model)
    (tmp_path / "recipe.toml").write_text(ok("info", model, "--settings"))
    ok("fit", parts / "train", tmp_path / "again", "--config", tmp_path / "recipe.toml")
    assert scores(tmp_path / "again") == first


def test_a_cluster_that_is_interrupted_and_loses_a_worker_gives_the_same_detector(parts, tmp_path):
    network = write_checkpoint(tmp_path / "checkpoint", *random_checkpoint())
    recipe = ("--task", "anomaly", "--network", network, "--network-size", 8 * PATCH, "--shard-size", 512)
    ok("fit", parts / "train", tmp_path / "here", *recipe)
    here = ok("predict", tmp_path / "here", parts / "test", "--maps", tmp_path / "maps")
    with Cluster(tmp_path) as cluster:
        cluster.start_workers(2)
        there, command = (
            cluster.option,
            ("fit", parts / "train", tmp_path / "there", *recipe, *cluster.option),
        )
        cluster.sabotage(hold=["build-shards", 1])
        ok(*command, "--detach")
        cluster.wait_until_held()
        ok("cancel", tmp_path / "there")
        cluster.order(
            drop=True,
            spare=[
                "decode-images",
                "find-points",
                "route-patches",
                "count-regions",
                "build-shards",
                "join-router",
                "sample-queries",
                "search-exactly",
                "calibrate-index",
                "draw-maps",
            ],
        )
        ok(*command)
        assert cluster.seen("deaths") and cluster.redone() == [] and leftovers(tmp_path / "there") == []
        assert (
            ok("predict", tmp_path / "there", parts / "test", "--maps", tmp_path / "others", *there) == here
        )
    name = "spot/000.png.scores.tiff"
    assert (tmp_path / "maps" / name).read_bytes() == (tmp_path / "others" / name).read_bytes()
