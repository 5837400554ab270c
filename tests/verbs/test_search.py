import json
import pickle
import shutil

import numpy as np
import pytest
from PIL import Image, ImageOps

import dpatch
from dpatch.runtime.cache import CACHE
from dpatch.store import lock
from dpatch.store.files import Store
from tests.scenes import scene, write_scenes
from tests.support import cli, flags

LINEAR = {"preset": "deselaers2005", "size": 64, "clusters": 16, "rule": "naive-bayes", "points": "grid"}
VOTING = {"preset": "koelsch2004", "distance": "euclidean", "kernel_width": 0.5, "index": "scan"}
BOX = (50, 30, 60, 45)


def crop(seed, zoom=1.0):
    x, y, width, height = BOX
    part = scene(seed).crop((x, y, x + width, y + height))
    return part.resize((round(width * zoom), round(height * zoom)))


@pytest.fixture(scope="module")
def paths(tmp_path_factory):
    return write_scenes(tmp_path_factory.mktemp("scenes"))


@pytest.fixture(scope="module")
def indexed(paths, tmp_path_factory):
    """From a flat folder, so with no labels."""
    root = tmp_path_factory.mktemp("flat")
    (root / "images").mkdir()
    for path in paths:
        shutil.copy(path, root / "images")
    assert "Indexed 12 images" in cli("index", root / "images", root / "model.zarr", "--index", "scan").out
    return root / "model.zarr"


@pytest.fixture
def linear(paths, tmp_path):
    assert cli("fit", paths[0].parents[1], tmp_path / "model.zarr", *flags(LINEAR)).code == 0
    return tmp_path / "model.zarr"


@pytest.mark.parametrize("zoom", [0.6, 1, 2.7])
def test_a_crop_finds_its_source_its_place_and_its_scale(indexed, tmp_path, zoom):
    crop(5, zoom).save(tmp_path / "crop.jpg")
    found = json.loads(cli("search", indexed, tmp_path / "crop.jpg", "-k", 3, "--json").out)
    assert len(found) == 3 and found[0]["path"] == str(indexed.parent / "images/5.png")
    np.testing.assert_allclose([found[0][name] for name in ("x", "y", "width", "height")], BOX, atol=1)
    assert found[0]["scale"] == pytest.approx(1 / zoom, rel=0.03)
    assert found[0]["similarity"] > 0.9 > 0.7 > found[1]["similarity"] >= found[2]["similarity"]


def test_a_box_is_in_pixels_of_the_upright_image(indexed, tmp_path):
    (exif := Image.Exif())[0x0112] = 6
    scene(7).rotate(90, expand=True).save(tmp_path / "lying.jpg", exif=exif)
    done = cli(
        "search", indexed, tmp_path / "lying.jpg", "--box", "50,30,60,45", "-o", tmp_path / "sheet.png"
    )
    assert done.out.splitlines()[2].split()[:3:2] == [str(indexed.parent / "images/7.png"), "50,30,60,45"]
    assert Image.open(tmp_path / "sheet.png").width == 1200


@pytest.mark.parametrize(
    ("recipe", "builds"),
    [
        (VOTING | {"distance": "tangent"}, False),
        (VOTING | {"scales": (11, 16), "shard_size": 4096}, False),
        (VOTING | {"position": 0.5, "colour": True}, True),
        (VOTING | {"augment": "mirror", "patches": 100}, True),
        (LINEAR | {"size": 0}, True),
    ],
)
def test_any_model_can_be_searched(paths, recipe, builds):
    model = dpatch.PatchClassifier(**recipe).fit(paths[0].parents[1])
    found = model.search(crop(4), k=2)
    assert found[0].path == str(paths[4]) and found.to_xarray().label[0] == "even"
    np.testing.assert_allclose(found[0].region.box, BOX, atol=1.5)
    assert ("search_index" in model.info()) == builds
    assert pickle.loads(pickle.dumps(model)).search(crop(4), k=2).summary() == found.summary()


def test_the_index_is_built_once_and_the_model_stays_the_same(paths, linear):
    assert "Building" in cli("search", linear, paths[0]).err
    assert "Building" not in cli("search", linear, paths[0]).err
    assert "nothing to do" in cli("fit", paths[0].parents[1], linear, *flags(LINEAR)).out
    assert cli("verify", linear).code == 0


def test_the_index_follows_added_and_removed_images(paths, linear):
    model = dpatch.load(linear).remove(paths[3])
    assert str(paths[3]) not in [match.path for match in model.search(crop(3), k=99)]
    model.add([np.asarray(scene(40))], ["odd"])
    assert model.search(crop(40))[0].path == "image 12"
    assert cli("compact", linear).code == 0
    assert dpatch.load(linear).search(crop(40))[0].path == "image 12"


def test_a_model_that_cannot_be_written_gets_a_temporary_index(paths, linear):
    store, model = Store.at(linear), dpatch.load(linear)
    held = lock.acquire(store)
    try:
        before = store.files()
        with pytest.warns(dpatch.DpatchWarning, match="temporary") as caught:
            found = [model.search(crop(seed))[0].path for seed in (1, 2)]
        assert store.files() == before
    finally:
        held.release()
    assert found == [str(paths[1]), str(paths[2])] and len(caught) == 1


def test_indexing_again_changes_nothing(indexed):
    before = Store.at(indexed).files()
    model = dpatch.index_images(indexed.parent / "images", indexed, index="scan")
    assert Store.at(indexed).files() == before and model.search(crop(1))[0].region.label is None
    with pytest.raises(dpatch.StoreError, match="overwrite"):
        dpatch.index_images(indexed.parent / "images", indexed, size=40)
    with pytest.raises(dpatch.StoreError, match="search alone"):
        model.explain(crop(1))


def test_bad_queries_are_refused_before_any_work(paths, linear, tmp_path):
    Image.new("L", (30, 30), 9).save(tmp_path / "blank.png")
    for words, cause in [
        ([paths[0], "--box", "1,2,3"], "give X,Y,W,H"),
        ([paths[0], "--box", "0,0,nan,9"], "give X,Y,W,H"),
        ([paths[0], "--box", "100,0,30,30"], "120 wide and 90 high"),
        ([paths[0], "-k", 0], "at least 1"),
        ([tmp_path / "blank.png"], "one shade"),
    ]:
        done = cli("search", linear, *words)
        assert done.code == 1 and cause in done.err and done.err.count("\n") == 1
    cli("export", linear, tmp_path / "lean.zarr")
    assert "without its images" in cli("search", tmp_path / "lean.zarr", paths[0]).err


@pytest.mark.parametrize("turn", range(8))
def test_a_region_is_found_however_it_is_turned(indexed, turn):
    quarters, mirrored = divmod(turn, 2)
    query = np.rot90(np.asarray(crop(5, 1.3)), -quarters)
    found = dpatch.load(indexed).search(query[:, ::-1] if mirrored else query, k=1).summary()[0]
    assert found["path"].endswith("/5.png") and found["scale"] == pytest.approx(1 / 1.3, rel=0.03)
    assert (found["mirrored"], found["turned"]) == (mirrored, 90 * quarters)
    np.testing.assert_allclose([found[name] for name in ("x", "y", "width", "height")], BOX, atol=1)


def test_one_image_gives_each_place_of_the_thing(tmp_path):
    thing, wall = scene(20).crop((0, 0, 26, 22)), scene(0)
    # The first two have equal patches, of which the index keeps one.
    places = [(3, 4, ""), (42, 7, ""), (82, 14, ""), (11, 55, "mirrored"), (70, 50, "turned 90°")]
    poses = {"": thing, "mirrored": ImageOps.mirror(thing), "turned 90°": thing.rotate(90, expand=True)}
    for x, y, pose in places:
        wall.paste(poses[pose], (x, y))
    model = dpatch.index_images([np.asarray(wall), np.asarray(scene(1))], tmp_path / "model.zarr")
    found = model.search(np.asarray(thing), k=6)
    for x, y, pose in places:
        (match,) = (one for one in found[:5] if np.allclose(one.region.box[:2], (x, y), atol=1.5))
        assert (match.path, match.pose) == ("image 0", pose)
    assert found[0].pose == "" and found[5].similarity < 0.8


def test_a_box_that_is_too_small_is_found_at_the_advised_size(tmp_path):
    rows = [np.hstack([scene(3 * row + column) for column in range(3)]) for row in range(6)]
    images, box = [np.vstack(rows[:3]), np.vstack(rows[3:])], (200, 100, 24, 24)
    with pytest.raises(dpatch.InputError, match="a patch covers 31 .* --size 248$"):
        dpatch.index_images(images, tmp_path / "coarse.zarr").search(images[1], box)
    (match,) = dpatch.index_images(images, tmp_path / "fine.zarr", size=248).search(images[1], box, k=1)
    assert match.path == "image 1" and match.region.pixels == box


def test_a_speck_of_a_large_image_needs_tiles(indexed):
    with pytest.raises(dpatch.InputError, match="--tile 130$"):
        dpatch.load(indexed).search(scene(0).resize((2400, 1800)), (50, 50, 30, 40))


@pytest.mark.parametrize("box", [(0, 0, 2, 2), (0, 40, 120, 42), (60, 0, 63, 90)])
def test_a_sliver_is_answered(indexed, box):
    found = dpatch.load(indexed).search(scene(0).crop(box), k=2)
    assert len(found) == 2 and all(0 <= match.similarity <= 1 for match in found)


def test_an_index_past_the_cache_is_searched_in_place_with_the_same_answer(paths, tmp_path, monkeypatch):
    model = dpatch.index_images(paths, tmp_path / "model.zarr", index="scan", shard_size=2000)
    query = np.asarray(crop(5))
    expected = [(one.region.path, one.region.box, one.similarity) for one in model.search(query)]
    monkeypatch.setattr("dpatch.runtime.runner.Runner.cache", 500_000)
    monkeypatch.setattr("dpatch.ann.lookup._exchange", None)
    CACHE.clear()
    assert [(one.region.path, one.region.box, one.similarity) for one in model.search(query)] == expected
    assert not any(key[0] == "shard" for key in CACHE._entries)
