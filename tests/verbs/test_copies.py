import shutil

import pytest

import dpatch
from dpatch import PatchClassifier
from tests.clusters import RECIPES, leftovers, ok, refused
from tests.support import HISTOGRAMS, flags


@pytest.mark.parametrize("recipe", [*RECIPES.values(), HISTOGRAMS | {"rule": "nearest"}])
def test_an_export_predicts_the_same_without_pixels_or_names(recipe, folders, tmp_path):
    model, copy = tmp_path / "model", tmp_path / "copy"
    ok("fit", folders[1], model, *flags(recipe))
    answer = ok("predict", model, folders[1])
    ok("export", "--include-patches", model, copy)
    shutil.rmtree(model)
    moved = copy.rename(tmp_path / "moved")
    assert ok("predict", moved, folders[1]) == answer
    assert "is whole" in ok("verify", moved)
    assert leftovers(moved) == [] and not list(moved.glob("images.*"))
    stored = b"".join(path.read_bytes() for path in moved.rglob("*") if path.is_file())
    assert b".png" not in stored and str(folders[1].parent).encode() not in stored
    assert "exported without its images" in refused("add", moved, folders[0])


def test_an_export_hands_on_nothing_removed_and_replaces_nothing(folders, tmp_path):
    model, copy = tmp_path / "model", tmp_path / "copy"
    ok("fit", folders[1], model, *flags(RECIPES["voting"]))
    ok("export", "--include-patches", model, copy)
    for target in (model, model / "inner"):
        assert "lies in the model itself" in refused(
            "export", "--include-patches", model, target, "--overwrite"
        )
    ok("remove", model, folders[1] / "3")
    assert "run `dpatch compact` first" in refused("export", "--include-patches", model, copy)
    ok("compact", model)
    assert "--overwrite" in refused("export", "--include-patches", model, copy)
    ok("export", "--include-patches", model, copy, "--overwrite")
    assert ok("predict", copy, folders[1]) == ok("predict", model, folders[1])
    assert leftovers(copy) == []


@pytest.mark.parametrize(
    ("recipe", "what"),
    [
        (RECIPES["voting"], "every training patch"),
        (HISTOGRAMS | {"rule": "nearest"}, "each training image's histogram"),
        (HISTOGRAMS | {"partner": {"rule": "kernel"}}, "every training patch"),
        (HISTOGRAMS | {"stride": 5, "clusters": 300}, "single training patches"),
    ],
)
def test_an_export_from_which_images_could_be_rebuilt_is_refused(recipe, what, digits, tmp_path):
    PatchClassifier(**recipe).fit(digits.test, digits.test_labels).save(tmp_path / "model")
    message = refused("export", tmp_path / "model", tmp_path / "copy")
    assert what in message and "--rule fisher" in message and "--include-patches" in message
    assert not (tmp_path / "copy").exists()


def test_a_plain_export_holds_only_the_projection_the_codebook_and_the_weights(folders, digits, tmp_path):
    ok("fit", folders[1], tmp_path / "model", *flags(HISTOGRAMS))
    ok("export", tmp_path / "model", tmp_path / "copy")
    kinds = {path.name.split(".")[0] for path in (tmp_path / "copy").iterdir()}
    assert kinds == {"zarr", "projection", "codebook", "linear", "mean"}
    dpatch.load(tmp_path / "model").add(digits.train[:1], ["rare"])
    assert "a class's only image" in refused("export", tmp_path / "model", tmp_path / "other")
