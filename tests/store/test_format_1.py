"""Stores that an earlier dpatch wrote."""

import json

import numpy as np
import pytest
import zarr

import dpatch
from tests.clusters import ok
from tests.fixtures.make import FOLDER, RECIPES, digits


@pytest.mark.parametrize("name", RECIPES)
def test_a_model_gives_the_answers_that_it_gave(name):
    expected = json.loads((FOLDER / "expected.json").read_text())[name]
    model = dpatch.load(FOLDER / f"{name}.zarr")
    np.testing.assert_allclose(model.predict_proba(digits()[2]), expected, atol=1e-3)


def test_the_voting_model_has_a_routed_index():
    (member,) = dpatch.load(FOLDER / "voting.zarr").info()["members"]
    assert member["index"] == "scan" and member["shards"] > 1


def test_an_image_store_gives_its_images():
    stored, (images, labels, _) = dpatch.open_store(FOLDER / "images.zarr"), digits()
    np.testing.assert_array_equal(stored["pixels"][..., 0], images)
    np.testing.assert_array_equal(stored["label"], labels)


@pytest.mark.parametrize("name", [*RECIPES, "images"])
def test_a_store_is_whole_and_holds_only_json_and_arrays_of_numbers(name):
    root = FOLDER / f"{name}.zarr"
    assert "is whole" in ok("verify", root)
    arrays = [
        node for _, node in zarr.open_group(root, mode="r").members(None) if isinstance(node, zarr.Array)
    ]
    assert all(array.dtype.kind in "biuf" for array in arrays)
    chunks = [path for path in root.rglob("*") if path.is_file() and path.name != "zarr.json"]
    assert sum(path.stat().st_size for path in chunks) == sum(array[...].nbytes for array in arrays) > 0
