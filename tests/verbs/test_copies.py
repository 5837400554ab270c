import shutil

import pytest

from tests.clusters import RECIPES, leftovers, ok, refused
from tests.support import HISTOGRAMS, flags


@pytest.mark.parametrize("recipe", [*RECIPES.values(), HISTOGRAMS | {"rule": "nearest"}])
def test_an_export_predicts_the_same_without_pixels_or_names(recipe, folders, tmp_path):
    model, copy = tmp_path / "model", tmp_path / "copy"
    ok("fit", folders[1], model, *flags(recipe))
    answer = ok("predict", model, folders[1])
    ok("export", model, copy)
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
    ok("export", model, copy)
    for target in (model, model / "inner"):
        assert "lies in the model itself" in refused("export", model, target, "--overwrite")
    ok("remove", model, folders[1] / "3")
    assert "run `dpatch compact` first" in refused("export", model, copy)
    ok("compact", model)
    assert "--overwrite" in refused("export", model, copy)
    ok("export", model, copy, "--overwrite")
    assert ok("predict", copy, folders[1]) == ok("predict", model, folders[1])
    assert leftovers(copy) == []
