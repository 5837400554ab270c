import itertools
import tomllib
from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

import dpatch
from dpatch import PatchClassifier
from dpatch.data.given import open_source
from dpatch.model import auto
from dpatch.model.judge import Candidate
from dpatch.model.training import Training, recipe_key
from tests.support import cli, write_folder


def stripes(count, seed):
    """Two textures with no up or down: bent stripes, fine or coarse, in much noise."""
    rng, (y, x) = np.random.default_rng(seed), np.mgrid[:16, :16]
    labels, angles = np.arange(count) % 2, rng.uniform(0, np.pi, (count, 1, 1))
    waves = np.sin(
        (x * np.cos(angles) + y * np.sin(angles)) * (1 + 0.25 * labels[:, None, None])
        + 9 * rng.random((count, 1, 1))
    )
    return np.clip(0.5 + 0.15 * waves + 0.15 * rng.standard_normal(waves.shape), 0, 1), labels


def test_says_what_it_chose_and_its_settings_give_the_same_model(folders, tmp_path):
    done = cli("fit", folders[0], tmp_path / "auto.zarr")
    assert (
        done.code == 0
        and "auto chose" in done.err
        and "Fisher vectors:" in done.err
        and "voting:" in done.err
    )
    (tmp_path / "chosen.toml").write_text(cli("info", tmp_path / "auto.zarr", "--settings").out)
    assert (
        tomllib.loads((tmp_path / "chosen.toml").read_text())["augment"] == "none"
    )  # A mirrored digit is no digit.
    again = cli("fit", folders[0], tmp_path / "again.zarr", "--config", tmp_path / "chosen.toml")
    assert again.code == 0 and "auto chose" not in again.err
    first, second = (dpatch.load(tmp_path / name) for name in ("auto.zarr", "again.zarr"))
    assert np.array_equal(first.predict_proba(folders[1]), second.predict_proba(folders[1]))
    assert first.score(folders[1]) >= 0.9


def test_pools_views_where_the_images_have_no_direction():
    classifier = PatchClassifier().fit(*stripes(60, 0))
    assert classifier.settings_.views != "none" and classifier.score(*stripes(100, 1)) >= 0.8


def test_ends_with_a_hint_only_where_pixels_fail(digits, tmp_path):
    for name, labels in (("hard", np.arange(40) // 20), ("easy", digits.train_labels[:40] == 0)):
        done = cli("fit", write_folder(tmp_path / name, digits.train[:40], labels), tmp_path / f"{name}.zarr")
        assert ("--network dinov2-small" in done.err.splitlines()[-1]) == (name == "hard")


def test_takes_copies_where_the_images_have_no_direction():
    classifier = PatchClassifier(rule="loglinear", clusters=64).fit(*stripes(60, 0))
    assert classifier.settings_.augment != "none" and classifier.score(*stripes(100, 1)) >= 0.8


def test_keeps_colour_where_only_colour_tells():
    rng, labels = np.random.default_rng(0), np.arange(40) % 2
    grey = 0.5 + ndimage.gaussian_filter(rng.standard_normal((40, 12, 12, 1)), (0, 1, 1, 0)) / 4
    images = grey + np.where(labels[:, None, None, None], 0.1, -0.1) * np.array([0.587, -0.299, -0.288])
    assert PatchClassifier(clusters=32).fit(images[:30], labels[:30]).score(images[30:], labels[30:]) == 1


def test_one_image_of_each_class_is_enough(digits):
    classifier = PatchClassifier().fit(digits.train[:10], digits.train_labels[:10])
    assert classifier.score(digits.train[:10], digits.train_labels[:10]) == 1


def test_compares_on_a_sample_of_a_large_collection(digits, monkeypatch):
    monkeypatch.setattr("dpatch.model.auto._SAMPLE_IMAGES", 60)
    facts = PatchClassifier(clusters=64).fit(digits.train, digits.train_labels).info()
    assert "on 200 held-out" in facts["choice"][0] and facts["images"] == 300


@pytest.mark.parametrize("rule", ["vote", "naive-bayes"])
def test_the_users_options_stand(digits, rule):
    settings = (
        PatchClassifier(rule=rule, patch_size=5).fit(digits.train[:60], digits.train_labels[:60]).settings_
    )
    assert (settings.rule, settings.patch_size, settings.partner) == (rule, 5, None)


def test_tells_textures_of_photographs_apart():
    from sklearn.datasets import load_sample_images

    china, flower = load_sample_images().images
    areas = [china[130:300, 100:280], china[300:427, 0:200], flower[150:330, 220:420], flower[0:140, 440:640]]

    def crops(count, seed):
        rng, labels = np.random.default_rng(seed), np.arange(count) % 4
        corners = [[rng.integers(side - 90) for side in areas[label].shape[:2]] for label in labels]
        return [
            areas[label][y : y + 84, x : x + 90] for label, (y, x) in zip(labels, corners, strict=True)
        ], labels

    classifier = PatchClassifier(clusters=64).fit(*crops(24, 0))
    assert classifier.settings_.size == 84 and classifier.settings_.scales
    assert any("by their views" in line for line in classifier.info()["choice"])
    assert classifier.score(*crops(40, 1)) >= 0.95


def test_a_partner_is_trained_as_it_was_judged(digits):
    training = Training.of(open_source(digits.train, digits.train_labels), {})
    for pair in itertools.combinations(training.recipes.values(), 2):
        settings = auto._combined([(Candidate("", one, None, 0), 0.5) for one in pair], None)
        for member, judged in zip(settings.members(), pair, strict=True):
            assert recipe_key(replace(member, prior_variance=member.prior_variance or None)) == recipe_key(
                judged
            )


def test_declining_copies_is_another_job():
    source = open_source(np.random.default_rng(0).random((4, 9, 9, 3)), [0, 1, 0, 1])
    assert (
        len({Training.of(source, {"rule": "loglinear"} | more).key for more in ({}, {"augment": "none"})})
        == 2
    )
