import json
import shutil
import threading

import numpy as np
import pytest

import dpatch
from dpatch.errors import StoreError
from dpatch.runtime.cache import CACHE
from tests.clusters import RECIPES, leftovers, ok, refused
from tests.support import HISTOGRAMS, VOTING, flags, write_folder

EXACT = VOTING | {"index": "exact"}
RULES = {
    "kernel": EXACT,
    "vote": EXACT | {"rule": "vote"},
    "routed": RECIPES["voting"],
    **{rule: HISTOGRAMS | {"rule": rule} for rule in ("nearest", "naive-bayes", "gaussian", "loglinear")},
}


@pytest.fixture(scope="module")
def parts(digits, tmp_path_factory):
    """Folders of the digits 0 to 8, and of further ones among which 9 is new."""
    root, old = tmp_path_factory.mktemp("parts"), np.flatnonzero(digits.train_labels[:200] < 9)
    return (
        write_folder(root / "first", digits.train[old], digits.train_labels[old]),
        write_folder(root / "later", digits.train[200:], digits.train_labels[200:]),
    )


@pytest.fixture
def model(parts, tmp_path):
    ok("fit", parts[0], tmp_path / "model", *flags(EXACT))
    return tmp_path / "model"


def both(parts):
    paths = [path for part in parts for path in sorted(part.glob("*/*"))]
    return paths, [path.parent.name for path in paths]


def info(model):
    return json.loads(ok("info", model, "--json"))


@pytest.mark.parametrize("rule", RULES)
def test_add_then_remove_gives_back_the_first_predictions(rule, parts, digits, tmp_path):
    def answers():
        loaded = dpatch.load(model)
        return loaded.predict(digits.test), loaded.predict_proba(digits.test)

    model, nines = tmp_path / "model", digits.test_labels == 9
    ok("fit", parts[0], model, *flags(RULES[rule]))
    first = answers()
    ok("add", model, parts[1])
    grown = answers()[0]
    anew = dpatch.PatchClassifier(**RULES[rule]).fit(*both(parts)).predict(digits.test)
    right = [(one == digits.test_labels.astype(str)).mean() for one in (grown, anew)]
    assert right[0] >= max(right[1] - 0.04, 0.75) and (grown[nines] == "9").mean() >= 0.75
    for command in (("remove", model, parts[1]), ("compact", model)):
        ok(*command)
        predicted, probabilities = answers()
        if rule == "routed":  # It is tuned again, or built again.
            assert (predicted == first[0]).mean() >= 0.97
        else:
            np.testing.assert_array_equal(predicted, first[0])
            np.testing.assert_allclose(probabilities, first[1], atol=0.04 if rule == "loglinear" else 0)
    assert leftovers(model) == []


@pytest.mark.parametrize("rule", ["routed", "nearest"])
def test_a_removed_image_is_out_at_once_and_gone_after_compact(rule, parts, digits, tmp_path):
    model, images = tmp_path / "model", shutil.copytree(parts[0], tmp_path / "images")
    write_folder(images, digits.test[:1], [(digits.test_labels[0] + 1) % 9])
    (wrong,) = set(images.glob("*/0000.png")) - {images / "0/0000.png"}
    private = wrong.rename(wrong.with_name("private-name.png"))
    ok("fit", images, model, *flags(RULES[rule]))
    assert dpatch.load(model).predict(digits.test[:1]) == [private.parent.name]
    pixels = dpatch.open_store(model).set_xindex("path").sel(path=str(private))["pixels"].values

    def traces():
        stored = b"".join(path.read_bytes() for path in model.rglob("*") if path.is_file())
        forms = (pixels.tobytes(), np.rint(pixels * 255).astype(np.uint8).tobytes())
        return b"private-name" in stored, any(form in stored for form in forms)

    private.unlink()
    ok("remove", model, private)
    assert dpatch.load(model).predict(digits.test[:1]) != [private.parent.name]
    assert str(private) not in dpatch.open_store(model)["path"]
    assert traces() == (True, True)
    ok("compact", model)
    assert traces() == (False, False)


def test_compact_folds_added_images_into_one_index(model, parts, folders):
    ok("add", model, parts[1])
    answer, before = dpatch.load(model).predict_proba(folders[1]), info(model)["members"][0]
    ok("compact", model)
    after = info(model)["members"][0]
    assert (before["tiers"], after["tiers"], after["vectors"]) == (2, 1, before["vectors"])
    np.testing.assert_allclose(
        dpatch.load(model).predict_proba(folders[1]), answer, atol=0.01
    )  # rounded anew


def test_a_reader_keeps_its_generation_until_compact(model, parts, digits, monkeypatch):
    monkeypatch.setattr("dpatch.runtime.runner.cache_for", lambda memory: 0)
    reader = dpatch.load(model)
    first = reader.predict_proba(digits.test[:5])
    for command in (("add", model, parts[1]), ("remove", model, parts[0] / "3")):
        ok(*command)
        np.testing.assert_array_equal(reader.predict_proba(digits.test[:5]), first)
    assert CACHE.size == 0
    ok("compact", model)
    with pytest.raises(StoreError, match="just compacted or overwritten, open it again"):
        reader.predict(digits.test[:5])


def test_readers_during_a_change_see_one_generation_or_the_other(model, parts, digits):
    def answer():
        return dpatch.load(model).predict_proba(digits.test[:5]).tobytes()

    def change():
        writer = dpatch.load(model)
        for step in (writer.add, writer.remove):
            step(parts[1])
            generations.add(answer())

    generations, seen, changing = {answer()}, set(), threading.Thread(target=change)
    changing.start()
    while changing.is_alive() or not seen:
        seen.add(answer())
    assert info(model)["generation"] == 3
    assert len(generations) == 2 and seen <= generations


def test_the_same_command_again_does_nothing(model, parts):
    for verb in ("add", "remove"):
        ok(verb, model, parts[1])
        root = (model / "zarr.json").read_bytes()
        assert ok(verb, model, parts[1]).startswith("Nothing to do")
        assert (model / "zarr.json").read_bytes() == root
        assert leftovers(model) == []
    assert ok("add", model, parts[1]).startswith("Added")


def test_a_refused_change_changes_nothing(model, parts, tmp_path):
    broken = shutil.copytree(parts[1], tmp_path / "broken")
    for path in broken.glob("9/*"):
        path.write_bytes(b"not an image")
    before = sorted(model.rglob("*")), dpatch.load(model).model_.manifest
    assert "relabel it with --replace" in refused("add", model, parts[0] / "3", "--label", "4")
    assert "no image of the class '9' is readable" in refused("add", model, broken)
    assert "holds no image" in refused("remove", model, parts[1])
    assert "fewer than two classes" in refused("remove", model, parts[0])
    assert (sorted(model.rglob("*")), dpatch.load(model).model_.manifest) == before


def test_the_name_of_an_unreadable_file_goes_with_its_folder(model, parts, tmp_path):
    later = shutil.copytree(parts[1], tmp_path / "later")
    (later / "3/torn.png").write_bytes(b"")
    ok("add", model, later)
    assert [path for path, _ in info(model)["unreadable"]] == [str(later / "3/torn.png")]
    ok("remove", model, later)
    assert info(model)["unreadable"] == []


def labels_in(model):
    stored = dpatch.open_store(model)
    return dict(zip(stored["path"].values.tolist(), stored["label"].values.tolist(), strict=True))


def test_adding_a_folder_again_takes_what_is_new_in_it(parts, digits, tmp_path):
    model, images = tmp_path / "model", shutil.copytree(parts[0], tmp_path / "images")
    (images / "3/torn.png").write_bytes(b"")
    ok("fit", images, model, *flags(EXACT))
    before = labels_in(model)
    assert ok("add", model, images).startswith("Nothing to do")
    shutil.copy(next(parts[1].glob("9/*")), images / "4/new.png")
    ok("add", model, images)
    assert labels_in(model) == before | {str(images / "4/new.png"): "4"}
    shutil.copy(next(parts[1].glob("3/*")), images / "3/torn.png")
    ok("add", model, images)
    assert info(model)["unreadable"] == [] and info(model)["images"] == len(before) + 2


@pytest.mark.parametrize("rule", ["kernel", "nearest", "loglinear"])
def test_loose_files_are_labelled_relabelled_and_removed(rule, parts, tmp_path):
    model, nines = tmp_path / "model", sorted(parts[1].glob("9/*"))
    ok("fit", parts[0], model, *flags(RULES[rule]))
    before = labels_in(model)
    assert "no label" in refused("add", model, *nines)
    for label, options in (("nine", ()), ("neun", ("--replace",))):
        ok("add", model, *nines, "--label", label, *options)
        assert labels_in(model) == before | dict.fromkeys(map(str, nines), label)
        assert info(model)["classes"] == [*"012345678", label]
        assert (dpatch.load(model).predict(nines) == label).mean() >= 0.9
    ok("remove", model, *nines)
    assert labels_in(model) == before


@pytest.mark.parametrize("rule", ["kernel", "loglinear"])
def test_many_small_additions_compact_to_the_files_of_one_fit(rule, digits, tmp_path):
    def files(classifier):
        classifier.save(tmp_path / "saved", overwrite=True)
        return sum(path.is_file() for path in (tmp_path / "saved").rglob("*"))

    grown = dpatch.PatchClassifier(**RULES[rule]).fit(digits.train[:50], digits.train_labels[:50])
    fresh = files(grown)
    for row in range(50, 62):
        grown.add(digits.train[row : row + 1], digits.train_labels[row : row + 1])
    answer = grown.predict_proba(digits.test)
    assert files(grown) > 3 * fresh
    ok("compact", grown.model_.store)
    assert files(compacted := dpatch.load(grown.model_.store.url)) == fresh
    np.testing.assert_allclose(compacted.predict_proba(digits.test), answer, atol=0.01)
