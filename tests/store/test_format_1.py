"""Stores that an earlier dpatch wrote."""

import json
import shutil

import numpy as np
import pytest
import zarr

import dpatch
from dpatch.store.files import Store
from dpatch.store.format1 import migrated
from tests.clusters import ok
from tests.fixtures.make import FOLDER, MAKERS, MODELS, digits, mosaics, vectors

EXPECTED = json.loads((FOLDER / "expected.json").read_text())


@pytest.fixture
def read_only(monkeypatch):
    """Permissions would not stop root."""

    def refuse(store, *_, **__):
        raise AssertionError(f"{store} was written to")

    for way in ("write", "replace", "delete"):
        monkeypatch.setattr(Store, way, refuse)


@pytest.mark.parametrize("name", MODELS)
def test_a_model_gives_the_answers_that_it_gave(name, read_only):
    model = dpatch.load(FOLDER / f"{name}.zarr")
    np.testing.assert_allclose(model.predict_proba(digits()[2]), EXPECTED[name], atol=1e-3)
    np.testing.assert_allclose(model.explain(digits()[2][0]).probabilities, EXPECTED[name][0], atol=1e-3)
    assert model.info()["format"] == 1


@pytest.mark.parametrize("name", [name for name in (*MODELS, "collection") if name != "export"])
def test_a_model_can_be_grown_searched_and_compacted(name, tmp_path):
    path = shutil.copytree(FOLDER / f"{name}.zarr", tmp_path / "model")
    new = mosaics()[:3, ::-1] if name == "collection" else digits(slice(160, 163))[0]
    model = dpatch.load(path)
    count = model.info()["images"]
    model.add(new, None if name == "collection" else [10] * 3).remove("image 7")
    for _ in ("grown", "compacted"):
        model = dpatch.load(path)
        assert (model.info()["images"], model.info()["format"]) == (count + 2, 2)
        assert model.search(new[1], k=1)[0].path == f"image {model.model_.manifest.next_id - 2}"
        if name != "collection":
            assert model.score(*digits(slice(100, 120))[:2]) >= 0.6 and 10 in model.classes_
        assert "is whole" in ok("verify", path)
        ok("compact", path)


def test_the_collection_finds_what_it_found(read_only):
    (match,) = dpatch.load(FOLDER / "collection.zarr").search(mosaics()[5], box=(4, 8, 20, 18), k=1)
    assert [[match.path, *match.region.pixels]] == EXPECTED["collection"]


def test_the_index_finds_what_it_found(read_only):
    index = dpatch.PatchIndex.open(FOLDER / "index.zarr")
    distances, ids = index.search(vectors()[2], k=3)
    np.testing.assert_allclose(distances, EXPECTED["index"][0], rtol=1e-5)
    assert ids.tolist() == EXPECTED["index"][1] and index.info()["index"] == "nndescent"
    assert index.classes.tolist() == list(range(10))


def test_a_tuning_that_does_not_say_or_was_made_in_floats_allows_for_the_worst_rounding():
    manifest = json.loads((FOLDER / "index.zarr/zarr.json").read_text())["attributes"]["dpatch"]["manifest"]
    wide = manifest | {"tiers": [manifest["tiers"][0] | {"dimensions": 300}]}
    assert not migrated("index", manifest)["tiers"][0]["tuning"]["worst_rounding"]
    assert migrated("index", wide)["tiers"][0]["tuning"]["worst_rounding"]
    del manifest["tiers"][0]["tuning"]["sure"]
    assert migrated("index", manifest)["tiers"][0]["tuning"]["worst_rounding"]


def test_a_model_still_reads_values_past_white():
    model, image = dpatch.load(FOLDER / "voting.zarr"), digits()[2][:1] / 200
    assert not np.array_equal(model.predict_proba(image), model.predict_proba(image.clip(0, 1)))


def test_the_voting_model_has_a_routed_index():
    (member,) = dpatch.load(FOLDER / "voting.zarr").info()["members"]
    assert member["index"] == "scan" and member["shards"] > 1


def test_an_image_store_gives_its_images():
    stored, (images, labels, _) = dpatch.open_store(FOLDER / "images.zarr"), digits()
    np.testing.assert_array_equal(stored["pixels"][..., 0], images)
    np.testing.assert_array_equal(stored["label"], labels)


@pytest.mark.parametrize("name", [*MAKERS, "images"])
def test_a_store_is_whole_and_holds_only_json_and_arrays_of_numbers(name):
    root = FOLDER / f"{name}.zarr"
    assert "is whole" in ok("verify", root)
    arrays = [
        node for _, node in zarr.open_group(root, mode="r").members(None) if isinstance(node, zarr.Array)
    ]
    assert all(array.dtype.kind in "biuf" for array in arrays)
    chunks = [path for path in root.rglob("*") if path.is_file() and path.name != "zarr.json"]
    assert sum(path.stat().st_size for path in chunks) == sum(array[...].nbytes for array in arrays) > 0
