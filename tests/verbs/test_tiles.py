"""Slides, from annotations to maps and search."""

import csv
import io
import json
import shutil

import dask.array
import numpy as np
import pytest
import tifffile
import xarray
import zarr
from PIL import Image

import dpatch
from dpatch import PatchDetector
from dpatch.errors import ClusterError
from dpatch.images.annotations import read_annotations
from dpatch.verbs import score_tiles
from tests.clusters import Cluster, ok, refused
from tests.networks.checkpoints import PATCH, random_checkpoint, write_checkpoint
from tests.slides import write_ome_zarr
from tests.support import cli, flags, write_folder
from tests.textures import BLOCK, KINDS, blocks, kind_at, texture, tissue, write_annotations

FISHER = {"rule": "fisher", "views": "none", "clusters": 16, "stride": 3}


def slide(path, pixels, mpp=0.5):
    path.parent.mkdir(exist_ok=True)
    write_ome_zarr(path, pixels, mpp=mpp)
    return path


def rows_of(text):
    return list(csv.DictReader(io.StringIO(text)))


def share_right(rows, zoom=1):
    centres = [
        (int(row["x"]) + int(row["width"]) / 2, int(row["y"]) + int(row["height"]) / 2) for row in rows
    ]
    pairs = [(row["predicted"], kind_at(*centre, zoom)) for row, centre in zip(rows, centres, strict=True)]
    return np.mean([ours == truth for ours, truth in pairs if truth != "glass"])


@pytest.fixture(scope="module")
def slides(tmp_path_factory):
    root = tmp_path_factory.mktemp("slides")
    slide(root / "train/a.ome.zarr", tissue(0))
    write_annotations(root / "train/a.geojson")
    slide(root / "test/b.ome.zarr", tissue(1))
    return root


@pytest.fixture(scope="module")
def model(slides):
    assert "40 tiles of 3 classes" in ok(
        "fit", slides / "train", slides / "model", "--tile", 64, *flags(FISHER)
    )
    return slides / "model"


def test_rows_and_maps_follow_the_layout(model, slides, tmp_path):
    done = cli("predict", model, slides / "test", "--maps", tmp_path, "--all-classes")
    rows = rows_of(done.out)
    assert "blank ones" in done.err and 40 <= len(rows) < 48 and share_right(rows) == 1
    assert "slide_predicted" not in rows[0] and not (tmp_path / ".dpatch-unfinished").exists()
    pyramid = zarr.open_group(tmp_path / "b.ome.zarr.map.ome.zarr", mode="r")
    assert [channel["label"] for channel in pyramid.attrs["omero"]["channels"]] == list(KINDS)
    assert pyramid.attrs["multiscales"][0]["datasets"][0]["coordinateTransformations"][0]["scale"] == [
        1,
        8,
        8,
    ]
    values = pyramid["0"][:]
    assert values.shape == (3, 24, 32) and np.isnan(values[:, 0, -1]).all()
    for row in rows:
        x, y = int(row["x"]) // 16, int(row["y"]) // 16
        if kind_at(16 * x, 16 * y) != "glass":
            assert list(KINDS)[values[:, y : y + 4, x : x + 4].mean(axis=(1, 2)).argmax()] == row["predicted"]
    outlines = read_annotations(str(tmp_path / "b.ome.zarr.map.geojson"))
    for kind, *box in blocks():
        assert sum(one.coverage(np.array([box]))[0] for one in outlines if one.label == kind) > 0.7
    assert Image.open(tmp_path / "b.ome.zarr.map.png").width > 1000


def test_a_map_is_finer_than_a_tile(model):
    image = np.hstack([texture("dots", 1, (64, 96)), texture("layers", 2, (64, 96))])
    (found,) = dpatch.load(model).maps([image])
    assert found.to_xarray().idxmax("label")[1].values.tolist() == ["dots"] * 6 + ["layers"] * 6
    assert dpatch.plot(found).encoded()


def test_another_scanner_is_read_at_the_scale_of_the_model(model, tmp_path):
    doubled = np.asarray(Image.fromarray(tissue(1)).resize((8 * BLOCK, 6 * BLOCK), Image.Resampling.LANCZOS))
    rows = rows_of(ok("predict", model, slide(tmp_path / "fine.ome.zarr", doubled, 0.25)))
    assert {row["width"] for row in rows} == {"128"} and share_right(rows, 2) == 1
    unknown = slide(tmp_path / "unknown.ome.zarr", doubled, None)
    assert "states no microns per pixel" in cli("predict", model, unknown).err
    assert share_right(rows_of(ok("predict", model, unknown, "--downsample", 2)), 2) == 1
    assert (
        "is enlarged 4 times"
        in cli("predict", model, slide(tmp_path / "coarse.ome.zarr", tissue()[:64, :64], 2)).err
    )
    assert "times the width" in cli("predict", model, unknown, "--tile", 256).err


def test_every_form_of_an_image_gives_the_same_tiles(model, slides, tmp_path):
    classifier, pixels = dpatch.load(model).set_params(skip_blank=False), tissue(1)
    Image.fromarray(pixels).save(tmp_path / "a.png")
    tifffile.imwrite(tmp_path / "a.tif", pixels, tile=(48, 48))
    lazy = dask.array.from_array(pixels, (100, 100, 3))
    named = xarray.DataArray(lazy.transpose(2, 0, 1), dims=("c", "y", "x"))
    first = classifier.classify(slides / "test")
    for form in (tmp_path / "a.png", tmp_path / "a.tif", [pixels], lazy, named):
        found = classifier.classify(form)
        assert np.array_equal(found.probabilities, first.probabilities) and np.array_equal(
            found.boxes, first.boxes
        )
    cut = [pixels[y : y + height, x : x + width] for x, y, width, height in first.boxes]
    assert np.array_equal(classifier.predict_proba(cut), first.probabilities)
    np.testing.assert_allclose(classifier.predict_proba([pixels]), [first.probabilities.mean(axis=0)])


def test_a_table_of_boxes_trains_the_same_model(model, slides, tmp_path):
    lines = [f"{slides}/train/a.ome.zarr,{x},{y},{x + w},{y + h},{kind}" for kind, x, y, w, h in blocks()]
    (table := tmp_path / "boxes.csv").write_text("\n".join(["image,xmin,ymin,xmax,ymax,class", *lines]))
    ok("fit", table, tmp_path / "model", "--tile", 64, *flags(FISHER))
    assert ok("predict", tmp_path / "model", slides / "test") == ok("predict", model, slides / "test")
    assert "10 tiles" in ok("fit", slides / "train/a.geojson", tmp_path / "own", *flags(FISHER))
    table.write_text(
        f"image,x,y,w,h,class\n{slides}/train/a.ome.zarr,0,0,9,9,a\n{slides}/train/a.ome.zarr,900,0,9,9,b"
    )
    assert "lies outside" in refused("fit", table, tmp_path / "other")
    table.write_text(f"image,x,y,w,h,class\n{slides}/train/a.ome.zarr,0,0,wide,9,a")
    assert "line 2" in refused("fit", table, tmp_path / "other")


def test_a_model_from_cut_tiles_maps_a_slide_and_warns_of_another_scale(slides, tmp_path):
    labels = list(KINDS) * 8
    folder = write_folder(
        tmp_path / "tiles", [texture(kind, n, (64, 64)) for n, kind in enumerate(labels)], labels
    )
    ok("fit", folder, tmp_path / "model", *flags(FISHER), "--position", 0)
    done = cli("predict", tmp_path / "model", slides / "test")
    assert share_right(rows_of(done.out)) == 1 and "give theirs with --mpp" in done.err
    assert "Warning" not in cli("predict", tmp_path / "model", slides / "test", "--mpp", 0.5).err
    Image.fromarray(tissue(1)).save(tmp_path / "large.png")
    for command in ("predict", "explain"):
        assert "give --tile 64" in cli(command, tmp_path / "model", tmp_path / "large.png").err
    assert share_right(rows_of(ok("predict", tmp_path / "model", tmp_path / "large.png", "--tile", 64))) == 1
    assert "only tiled images" in refused("predict", tmp_path / "model", folder, "--maps", tmp_path / "maps")


def test_one_label_for_each_slide(tmp_path):
    for part, kind, number in [
        (part, kind, n) for part in ("train", "test") for kind in ("dots", "layers") for n in range(3)
    ]:
        (tmp_path / part).mkdir(exist_ok=True)
        slide(
            tmp_path / part / kind / f"{number}.ome.zarr",
            tissue(len(part) * 100 + len(kind) * 10 + number, [[kind, "glass"]]),
        )
    slide(tmp_path / "test/dots/empty.ome.zarr", tissue(0, [["glass"] * 2]))
    done = cli("fit", tmp_path / "train", tmp_path / "model", "--tile", 64, *flags(FISHER))
    assert "Groups: 6, from the images that the tiles are of" in done.err
    *rows, empty = rows_of(cli("predict", tmp_path / "model", tmp_path / "test").out)
    assert (
        all(f"/{row['slide_predicted']}/" in row["path"] for row in rows)
        and "only blank glass" in empty["error"]
    )
    found = json.loads(
        ok("evaluate", tmp_path / "model", tmp_path / "test", "--json", "--report", tmp_path / "a.html")
    )
    assert found["by_group"]["groups"] == 6 and found["by_group"]["errors"] == 0
    assert dpatch.load(tmp_path / "model").score(tmp_path / "test") == 1
    options = ("--tile", 64, "--folds", 3, "--workdir", tmp_path, *flags(FISHER))
    assert json.loads(ok("validate", tmp_path / "train", "--json", *options))["groups"] == 6


def test_explain_takes_a_tile_of_a_slide(model, slides, tmp_path):
    found = json.loads(
        ok(
            "explain",
            model,
            slides / "test/b.ome.zarr",
            "--box",
            "140,20,40,40",
            "--json",
            "-o",
            tmp_path / "a.png",
        )
    )
    assert found["predicted"]["label"] == "fibres"
    assert all(128 <= one["x"] < 192 and 8 <= one["y"] < 72 for one in found["witnesses"])
    why = dpatch.load(model).explain(slides / "test/b.ome.zarr")
    assert why.image.frame[2:] == (64, 64) and why.image.size == (384, 512)


def test_the_tiles_are_listed_and_drawn(slides, tmp_path):
    rows = rows_of(ok("tiles", slides / "train", tmp_path, "--tile", 128, "--labelled"))
    assert [(row["label"], *map(int, list(row.values())[2:])) for row in rows] == blocks()
    assert (tmp_path / "a.ome.zarr.tiles.png").exists()
    assert "need no store" in refused("ingest", slides / "test", tmp_path / "store")


@pytest.mark.parametrize("with_network", [False, True])
def test_search_finds_more_of_a_kind_and_then_needs_the_slide(with_network, slides, tmp_path):
    own, index = shutil.copytree(slides / "test", tmp_path / "slides") / "b.ome.zarr", tmp_path / "index"
    network = (
        "--network",
        write_checkpoint(tmp_path / "net", *random_checkpoint()),
        "--size",
        16 * PATCH,
    ) * with_network
    ok("index", own, index, "--tile", 64, *network)
    assert sum(path.stat().st_size for path in index.glob("images.*/pixels/c*")) == 0
    found = json.loads(
        ok(
            "search",
            index,
            own,
            "--kind",
            "--box",
            "140,20,40,40",
            "--box",
            "300,50,60,30",
            "--json",
            "-o",
            tmp_path / "a.png",
        )
    )
    assert len(found) == 10 and all(one["width"] == 32 for one in found)
    assert not any(128 <= one["x"] < 160 and one["y"] == 32 for one in found)
    assert with_network or {kind_at(one["x"], one["y"]) for one in found} == {"fibres"}
    assert "smaller than one of the index's patches" in refused(
        "search", index, own, "--kind", "--box", "9,9,2,2"
    )

    (match, *_) = json.loads(ok("search", index, own, "--box", "200,140,40,44", "--json"))
    assert np.abs([match["x"] - 200, match["y"] - 140, match["width"] - 40]).max() <= 3

    for box in ((170, 100, 50, 50), (100, 200, 150, 100)):  # across tiles, and larger than one
        first, second = dpatch.load(index).search(own, box, k=2)
        assert with_network or (
            np.abs(np.subtract(first.region.box, box)).max() <= 3
            and first.similarity > 0.9 > second.similarity
        )
    assert "--downsample" in refused("search", index, own, "--box", "9,9,3,3") and "holds tiles" in refused(
        "audit", index
    )

    ok("add", index, slides / "train/a.ome.zarr")
    ok("compact", index)
    assert len(dpatch.load(index).search(own, (0, 0, 64, 64), k=500, kind=True)) > 300
    shutil.rmtree(own)
    assert "needs the slide" in refused(
        "search", index, slides / "test/b.ome.zarr", "--kind", "--box", "0,0,64,64"
    )
    ok("remove", index, own)
    assert len(dpatch.load(index).search(slides / "test/b.ome.zarr", (0, 0, 64, 64), kind=True)) == 10


def test_an_interrupted_map_resumes(model, slides, tmp_path, monkeypatch):
    command = ("predict", model, slides / "test", "--maps", tmp_path / "maps", "-o", tmp_path / "out.csv")
    expected, steps, step = ok(*command[:3]), [], score_tiles._step

    def failing(*arguments):
        steps.append(arguments[3].start)
        if len(steps) == 3:
            raise ClusterError("interrupted")
        return step(*arguments)

    monkeypatch.setattr(score_tiles, "_STEP", 1)
    monkeypatch.setattr(score_tiles, "_step", failing)
    assert "interrupted" in refused(*command) and not (tmp_path / "out.csv").exists()
    ok(*command)
    assert len(steps) == len(set(steps)) + 1 and (tmp_path / "out.csv").read_text() == expected
    assert sorted(path.name for path in tmp_path.iterdir()) == ["maps", "out.csv"]


def test_a_cluster_that_loses_workers_gives_the_same_map(model, slides, tmp_path):
    here = ok("predict", model, slides / "test", "--maps", tmp_path / "here")
    with Cluster(tmp_path) as cluster:
        cluster.start_workers(2)
        ok("fit", slides / "train", tmp_path / "model", "--tile", 64, *flags(FISHER), *cluster.option)
        cluster.sabotage(spare=["open-images", "read-overviews"])
        assert (
            ok("predict", tmp_path / "model", slides / "test", "--maps", tmp_path / "there", *cluster.option)
            == here
        )
        assert {"find-tissue", "score-images"} <= set(cluster.seen("deaths"))
    maps = [
        zarr.open_array(tmp_path / f"{name}/b.ome.zarr.map.ome.zarr/0", mode="r")[:]
        for name in ("here", "there")
    ]
    assert np.array_equal(*maps, equal_nan=True)


@pytest.mark.filterwarnings("ignore:.*can promise")
def test_a_detector_maps_a_large_image_without_seams_and_decides_for_all_of_it(tmp_path):
    good = [texture("dots", seed, (160, 160)) for seed in range(9)]
    detector = PatchDetector(
        network="none", tile=64, patch_size=7, augment="none", normalise=False, appearance=False
    ).fit(good)
    flawed = texture("dots", 20, (160, 208))
    flawed[50:62, 58:70] = 20
    (scores,) = detector.maps([flawed])
    y, x = np.unravel_index(scores.argmax(), scores.shape)
    assert 50 <= y < 62 and 58 <= x < 70 and detector.predict([flawed]).tolist() == [-1]
    steps = np.abs(np.diff(detector.maps([texture("dots", 21, (640, 208))])[0], axis=1)).mean(axis=0)
    assert steps[[47, 63, 95, 111, 143, 159]].mean() < 1.5 * steps.mean()
    assert detector.explain(flawed).findings[0].match.size == (160, 160)

    detector.save(tmp_path / "model")
    folder = write_folder(tmp_path / "test", [flawed, texture("dots", 22, (160, 160))], ["hole", "good"])
    rows = [
        row
        for row in rows_of(ok("predict", tmp_path / "model", folder, "--maps", tmp_path / "maps"))
        if "hole" in row["path"]
    ]
    assert {row["slide_predicted"] for row in rows} == {"anomalous"} != {row["predicted"] for row in rows}
    (outline, *_) = read_annotations(str(tmp_path / "maps/hole/0000.png.map.geojson"))
    assert outline.coverage(np.array([[58, 50, 12, 12]])) > 0.9
    found = json.loads(ok("evaluate", tmp_path / "model", folder, "--json", "--report", tmp_path / "a.html"))
    assert (found["images"], found["auc"]) == (2, 1)


@pytest.mark.filterwarnings("ignore:.*can promise")
def test_a_blank_tile_in_common_makes_no_copies_and_one_image_promises_nothing():
    images = [texture("dots", seed, (160, 160)) for seed in range(6)]
    for image in images:
        image[:64, :64] = 0
    detector = PatchDetector(network="none", tile=64).fit([*images[:4], images[0]])
    assert detector.info()["detector"]["groups"] == 4 and len(detector.strangest_[0]["box"]) == 4
    assert detector.evaluate(images[3:], ["good", "good", "bad"]).summary()["trained_on"]["images"] == 1
    assert detector.remove([f"image {n}" for n in range(1, 5)]).info()["detector"]["promised"] is None


def test_add_takes_the_new_annotations_of_a_slide(model, slides, tmp_path):
    model, table = shutil.copytree(model, tmp_path / "model"), tmp_path / "more.csv"
    assert "Nothing to do" in ok("add", model, slides / "train")
    table.write_text(f"path,x,y,width,height,label\n{slides}/train/a.ome.zarr,384,0,128,128,glass\n")
    assert "44 tiles of 4 classes" in ok("add", model, table)
    table.write_text(table.read_text().replace("glass", "dots"))
    assert "--replace" in refused("add", model, table)
    assert "may hold defects" in refused(
        "fit", slides / "train", tmp_path / "a", "--task", "anomaly", "--network", "none"
    )


def test_what_gives_no_tile_gets_a_row_and_maps_are_no_slides(model, slides, tmp_path):
    own = shutil.copytree(slides / "test", tmp_path / "slides")
    before = ok("predict", model, own / "b.ome.zarr", "--maps", own)
    assert ok("predict", model, own) == before
    (row,) = rows_of(cli("predict", model, slide(tmp_path / "glass.ome.zarr", texture("glass", 0))).out)
    assert "only blank glass" in row["error"] and "only blank glass" in refused(
        "explain", model, tmp_path / "glass.ome.zarr"
    )
    (table := tmp_path / "boxes.csv").write_text(
        f"path,x,y,w,h,label\n{own}/b.ome.zarr,0,0,64,64,a\n{own}/b.ome.zarr,900,0,9,9,a"
    )
    inside, outside = rows_of(cli("predict", model, table).out)
    assert inside["predicted"] == "dots" and "lies outside" in outside["error"]
    assert "of whole images" in refused("predict", model, table, "--maps", tmp_path / "maps")
    fine = slide(tmp_path / "fine.ome.zarr", tissue(), 0.25)
    assert rows_of(ok("predict", model, fine, "--downsample", 1))[0]["width"] == "64"


def test_tile_0_ignores_a_table_of_boxes(folders, tmp_path):
    rows = [
        f"{path},{x},0,4,4,{path.parent.name}" for path in sorted(folders[1].glob("[01]/*")) for x in (0, 4)
    ]
    (table := tmp_path / "boxes.csv").write_text("\n".join(["path,x,y,width,height,label", *rows]))
    assert f"{len(rows) // 2} images" in ok("fit", table, tmp_path / "model", "--tile", 0, *flags(FISHER))
