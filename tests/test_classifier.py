import copy
import gc
import os
import pickle
import shutil

import dask.array
import numpy as np
import pytest
import xarray
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_score

import dpatch
from dpatch import DpatchWarning, InputError, PatchClassifier, StoreError
from tests.support import HISTOGRAMS, VOTING

ROUTED = {"index": "scan", "shard_size": 4000}

RECIPES = {
    "vote": VOTING | {"rule": "vote"},
    "kernel, routed": VOTING | ROUTED,
    "tangent, routed": VOTING | ROUTED | {"distance": "tangent"},
    "tangent, graph": VOTING
    | {"distance": "tangent", "index": "nndescent", "shard_size": 8000, "rule": "vote"},
    "multi-scale dct": VOTING | {"scales": "11:2:15", "patch_size": 11, "reduction": "dct"},
    "sobel, two bins": VOTING | {"sobel": True, "two_bin": True, "distance": "tangent", "patches": 20},
    "salient voting": VOTING | {"points": "salient", "salient_points": 40},
    "nearest": HISTOGRAMS | {"rule": "nearest"},
    "naive-bayes": HISTOGRAMS | {"rule": "naive-bayes"},
    "gaussian": HISTOGRAMS | {"rule": "gaussian", "calibrate": True},
    "loglinear": HISTOGRAMS | {"points": "salient,grid"},
    "soft, pooled": HISTOGRAMS
    | {"assignment": "soft", "pooling": "1,2", "square_root": True, "whiten": True},
    "combined": HISTOGRAMS | {"partner": {"rule": "kernel", "patch_size": 13, "position": 0.5}},
}


@pytest.fixture(scope="module")
def fitted(digits):
    return PatchClassifier(**VOTING).fit(digits.train, digits.train_labels)


@pytest.mark.parametrize("name", RECIPES)
def test_each_method_classifies_and_answers_alone_as_in_a_batch(digits, name):
    classifier = PatchClassifier(**RECIPES[name]).fit(digits.train, digits.train_labels)
    odd = [np.zeros((8, 8), np.uint8), np.full((1, 1), 255, np.uint8), np.eye(1, 5000, dtype=np.uint8)]
    probabilities = classifier.predict_proba([*digits.test, *odd])
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)
    assert (probabilities[:100].argmax(axis=1) == digits.test_labels).mean() >= (
        0.7 if name == "gaussian" else 0.8
    )
    for row in (0, 57):
        assert np.array_equal(classifier.predict_proba(digits.test[row : row + 1])[0], probabilities[row])


def test_scores_that_come_in_waves_give_the_same_probabilities(digits, monkeypatch):
    classifier = PatchClassifier(**RECIPES["combined"]).fit(digits.train, digits.train_labels)
    expected = classifier.predict_proba(digits.test)
    monkeypatch.setattr("dpatch.heads.histograms.head._TASK_PATCHES", 700)
    monkeypatch.setattr("dpatch.ann.lookup._WAVE", 1)
    assert np.array_equal(classifier.predict_proba(digits.test), expected)


def test_an_approximate_index_agrees_with_exact_on_a_hundred_classes_and_a_rare_one(digits):
    labels = digits.train_labels * 10 + np.arange(300) // 30
    labels[0] = 100
    images = np.concatenate([digits.test, digits.train[:1]])
    options = VOTING | {"kernel_width": 0.5, "distance": "tangent"}
    near, exact = (
        PatchClassifier(**options | own).fit(digits.train, labels) for own in (ROUTED, {"index": "exact"})
    )
    assert near.info()["members"][0]["index"] == "scan"
    assert (near.predict(images) == exact.predict(images)).mean() >= 0.95 and near.predict(images[-1:]) == [
        100
    ]


def test_the_kernel_width_is_not_chosen_on_an_images_own_patches(digits):
    # With labels that mean nothing, only a patch's own image could make it look right.
    labels = np.random.default_rng(0).permutation(digits.train_labels)
    classifier = PatchClassifier(**VOTING, calibrate=True).fit(digits.train, labels)
    assert classifier.predict_proba(digits.test).max() < 0.3


def test_gis_reaches_the_default_solvers_answer_or_says_that_it_stopped(digits):
    options = HISTOGRAMS | {"prior_variance": 1, "max_passes": 3000}
    gis, default = (
        PatchClassifier(**options, solver=name).fit(digits.train, digits.train_labels)
        for name in ("gis", None)
    )
    np.testing.assert_allclose(gis.predict_proba(digits.test), default.predict_proba(digits.test), atol=5e-3)
    with pytest.warns(DpatchWarning, match="short of convergence after 3 passes"):
        PatchClassifier(**HISTOGRAMS, prior_variance=1e4, solver="gis", max_passes=3).fit(
            digits.train, digits.train_labels
        )


def test_follows_scikit_learns_conventions(digits):
    classifier = PatchClassifier(**VOTING)
    assert clone(classifier).get_params() == classifier.get_params() and "size=16" in repr(classifier)
    with pytest.raises(NotFittedError):
        classifier.predict(digits.test)
    assert cross_val_score(classifier, digits.train, digits.train_labels, cv=2).min() > 0.8
    search = GridSearchCV(classifier, {"dimensions": [1, 20]}, cv=2).fit(
        list(digits.train), digits.train_labels
    )
    assert search.best_params_ == {"dimensions": 20}


@pytest.mark.parametrize(
    "names",
    [np.array(["007", "NA"]), np.array([-3, 40], np.int8), np.array([False, True]), np.array([0.5, 2.0])],
)
def test_labels_come_back_in_the_type_given(digits, names):
    labels = names[digits.train_labels[:40] % 2]
    predicted = PatchClassifier(**VOTING).fit(digits.train[:40], labels).predict(digits.train[:40])
    assert predicted.dtype == labels.dtype and np.array_equal(predicted, labels)


@pytest.mark.parametrize(
    "form",
    [
        list,
        lambda images: images[..., None].repeat(3, axis=3),
        lambda images: images.astype(np.float32) / 255,
        lambda images: images.astype(float),
        lambda images: images.astype(np.uint16) * 257,
        lambda images: dask.array.from_array(images, (70, 8, 8)),
        lambda images: xarray.DataArray(images, dims=("image", "y", "x")),
    ],
)
def test_every_form_of_array_gives_the_same_model(digits, fitted, form):
    classifier = PatchClassifier(**VOTING).fit(form(digits.train), digits.train_labels)
    assert np.array_equal(classifier.predict_proba(form(digits.test)), fitted.predict_proba(digits.test))


def test_twelve_bits_in_sixteen_keep_their_contrast_even_if_the_sample_is_dark(digits, fitted):
    deep = (digits.train * (4095 / 255)).round().astype(np.uint16)
    dark = np.unique(np.linspace(0, 299, 48).astype(int))
    deep[dark] //= 16
    classifier = PatchClassifier(**VOTING).fit(deep, digits.train_labels)
    assert classifier.info()["value_ranges"] == {"uint16": [0, 4095]}
    assert (classifier.predict(digits.test) == fitted.predict(digits.test)).mean() >= 0.95


def test_a_saved_model_can_be_moved_and_is_not_overwritten_unasked(digits, fitted, tmp_path):
    fitted.save(tmp_path / "a.zarr")
    fitted.save(tmp_path / "a.zarr")
    (tmp_path / "a.zarr").rename(tmp_path / "b [1].zarr")
    loaded = dpatch.load(tmp_path / "b [1].zarr")
    assert np.array_equal(loaded.predict_proba(digits.test), fitted.predict_proba(digits.test))
    other = clone(loaded).fit(digits.train[:50], digits.train_labels[:50])
    with pytest.raises(StoreError, match="overwrite"):
        other.save(tmp_path / "b [1].zarr")
    other.save(tmp_path / "b [1].zarr", overwrite=True)
    assert dpatch.load(tmp_path / "b [1].zarr").info()["images"] == 50


def test_a_pickle_outlives_the_temporary_folder(digits, tmp_path):
    classifier = PatchClassifier(**VOTING, workdir=tmp_path).fit(digits.train[:50], digits.train_labels[:50])
    expected, pickled = classifier.predict_proba(digits.test), pickle.dumps(classifier)
    del classifier
    gc.collect()
    assert not os.listdir(tmp_path)
    assert np.array_equal(pickle.loads(pickled).predict_proba(digits.test), expected)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_a_copy_of_a_loaded_model_is_whole_and_changes_alone(digits, fitted, tmp_path, duplicate):
    fitted.save(path := tmp_path / "model.zarr")
    root, twin = (path / "zarr.json").read_bytes(), duplicate(dpatch.load(path))
    grown = duplicate(dpatch.load(path)).add(digits.test[:5], digits.test_labels[:5])
    assert grown.info()["images"] == 305 and (path / "zarr.json").read_bytes() == root
    shutil.rmtree(path)
    assert np.array_equal(twin.predict_proba(digits.test), fitted.predict_proba(digits.test))
    assert duplicate(PatchClassifier(size=9)).size == 9


@pytest.mark.parametrize("kind", [int, float, str])
def test_score_agrees_with_evaluate_whatever_the_labels_type(digits, folders, fitted, kind):
    labels, from_files = digits.test_labels.astype(kind), PatchClassifier(**VOTING).fit(folders[0])
    for model in (fitted, from_files):
        right = np.mean(model.predict(digits.test).astype(int) == digits.test_labels)
        assert model.score(digits.test, labels) == right > 0.8
        assert model.evaluate(digits.test, labels).summary()["error_rate"] == pytest.approx(1 - right)


def test_bad_input_is_named(digits, fitted):
    images, labels = digits.train[:30], digits.train_labels[:30]
    holed = images.astype(float)
    holed[7] = np.nan
    for options, given, words in [
        ({}, (holed, labels), "image 7.*NaN"),
        ({}, (images, np.zeros(30)), "two classes"),
        ({}, (images, labels[:5]), "one for each"),
        ({}, (images,), "no labels"),
        ({}, (images.reshape(30, 64), labels), "reshape"),
        ({}, ([], []), "no images"),
        ({}, (np.zeros((30, 30, 3)), labels), "one colour image"),
        ({}, (images, [None] * 30), "label of image 0"),
        ({"patch_size": 0}, (images, labels), "patch_size cannot be 0"),
        ({"rule": "loglinear", "distance": "tangent"}, (images, labels), "no tangent distance"),
    ]:
        with pytest.raises(InputError, match=words):
            PatchClassifier(**VOTING | options).fit(*given)
    with pytest.raises(InputError, match="image 7.*NaN"):
        fitted.predict(holed / 255)
    with pytest.raises(InputError, match="far outside"):
        fitted.predict(images.astype(float))
