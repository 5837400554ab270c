import numpy as np
import pytest
from scipy import ndimage

import dpatch
from dpatch.data.given import open_source
from dpatch.model.training import Training, recipe_key
from dpatch.settings import Settings
from tests.clusters import ok
from tests.support import HISTOGRAMS, VOTING, cli, flags


def test_fit_names_the_classes_with_their_counts(folders, digits, tmp_path):
    said = cli("fit", folders[1], tmp_path / "model", *flags(VOTING)).err
    assert ", ".join(f"{label} ({n})" for label, n in enumerate(np.bincount(digits.test_labels))) in said


@pytest.mark.parametrize(
    ("recipe", "idle", "effective"),
    [
        (VOTING, {"clusters": 7, "solver": "gis", "tangents": "scale", "memory": "9GB"}, {"kernel_width": 1}),
        (
            HISTOGRAMS,
            {"index": "exact", "kernel_width": 1, "threshold": 0.5, "partner_share": 0.1},
            {"seed": 1},
        ),
        (HISTOGRAMS | {"rule": "nearest"}, {"max_passes": 3, "dimensions": 40}, {"square_root": True}),
    ],
)
def test_a_fits_key_goes_by_the_settings_that_have_an_effect(digits, recipe, idle, effective):
    source = open_source(digits.test, digits.test_labels)
    plain, same, other = (Training.of(source, recipe | changes).key for changes in ({}, idle, effective))
    assert plain == same != other


def test_a_key_holds_no_setting_that_is_at_its_default_and_so_outlasts_new_ones():
    assert recipe_key(Settings(size=16, patch_size=11)) == [0, [{"size": 16}], False]


@pytest.mark.parametrize("rule", ["kernel", "loglinear"])
@pytest.mark.parametrize("patches", [1, 50, 333])
def test_patches_bounds_the_patches_under_auto(rule, patches):
    images = ndimage.gaussian_filter(np.random.default_rng(0).random((6, 90, 70)), (0, 1, 1))
    model = dpatch.PatchClassifier(rule=rule, patches=patches, clusters=8).fit(images, [0, 1] * 3)
    assert 0.6 * patches <= model.info()["members"][0]["patches_per_image"] <= patches


@pytest.mark.parametrize("index", ["exact", "scan", "nndescent"])
def test_a_patch_of_40_dimensions_takes_at_most_100_bytes(digits, index):
    options = VOTING | {"points": "dense", "patch_size": 7, "size": 24, "index": index, "kernel_width": 0.5}
    facts = dpatch.PatchClassifier(**options).fit(digits.train, digits.train_labels).info()
    (member,) = facts["members"]
    assert (member["index"], member["dimensions"]) == (index, 40) and facts["bytes"] <= 100 * member[
        "vectors"
    ]


def test_no_graph_is_built_that_would_not_repay_its_build(digits, tmp_path):
    options = VOTING | {"points": "dense", "patch_size": 7, "size": 24, "kernel_width": 0.5}
    dpatch.PatchClassifier(**options).fit(digits.train, digits.train_labels).save(tmp_path / "model")
    assert "index: scan" in ok("info", tmp_path / "model") and not list(tmp_path.glob("model/graph.*"))
