"""`PatchDetector`, on drawn washers. Most tests take pixels, which are quick."""

import pickle

import numpy as np
import pytest
from scipy.stats import binom
from sklearn.base import clone, is_outlier_detector

import dpatch
from dpatch import DpatchWarning, InputError, PatchClassifier, PatchDetector
from dpatch.features.planes import turned
from tests.parts import washer, washers

pytestmark = pytest.mark.filterwarnings("ignore:.*can promise")

# Nothing is left to choose, so these fit at once.
FIXED = {
    "network": "none",
    "patch_size": 7,
    "stride": 3,
    "position": 0,
    "augment": "none",
    "normalise": False,
}
FIXED |= {"appearance": False}
DEFECTS = np.concatenate([washers(range(900, 905), kind) for kind in ("spot", "scratch")])


@pytest.fixture(scope="module")
def detector():
    return PatchDetector(**FIXED, false_alarms=0.05).fit(washers(range(40)))


def test_it_keeps_the_conventions_of_scikit_learn(detector, tmp_path):
    images = np.concatenate([washers(range(100, 103)), DEFECTS])
    found = detector.detect(images)
    assert detector.predict(images).tolist() == [1] * 3 + [-1] * 10 and is_outlier_detector(detector)
    assert np.array_equal(detector.score_samples(images), -found.scores)
    assert np.array_equal(detector.decision_function(images) < 0, found.p_values <= 0.05)
    detector.save(tmp_path / "model")
    for twin in (dpatch.load(tmp_path / "model"), pickle.loads(pickle.dumps(detector))):
        assert np.array_equal(twin.score_samples(images[::-1])[::-1], -found.scores)
    assert twin.set_params(false_alarms=0.5).offset_ > detector.offset_
    assert not hasattr(clone(detector), "offset_")


def test_a_score_is_the_distance_to_the_nearest_good_patch():
    good, image = washers(range(3)), washer(9, "spot")[0]
    detector = PatchDetector(**FIXED | {"reduction": "none", "stride": 8, "patch_size": 8}).fit(good)

    def patches(one):
        return one.reshape(8, 8, 8, 8).transpose(0, 2, 1, 3).reshape(64, 64) / 255

    known = np.concatenate(list(map(patches, good)))
    nearest = np.pad(
        np.linalg.norm(patches(image)[:, None] - known, axis=2).min(axis=1).reshape(8, 8), 1, "edge"
    )
    weights = np.outer([0.1, 0.8, 0.1], [0.1, 0.8, 0.1])
    naive = max((nearest[y : y + 3, x : x + 3] * weights).sum() for y, x in np.ndindex(8, 8))
    assert detector.detect([image]).scores[0] == pytest.approx(naive, rel=0.01)


def test_maps_and_explanations_point_at_the_defect(detector):
    image, mask = washer(7, "spot")
    large = np.kron(image, np.ones((2, 2), np.uint8))
    small, doubled = detector.maps([image, large])
    assert mask.flat[small.argmax()] and doubled.shape == (128, 128) and small.dtype == np.float32
    why = detector.explain(large)
    (finding,), (y, x) = why.findings, 2 * np.argwhere(mask).mean(axis=0)
    left, top, width, height = finding.region.pixels
    assert why.predicted == "anomalous" and left < x < left + width and top < y < top + height
    assert finding.match.path.startswith("image ") and finding.match.crop().shape == (7, 7, 1)
    assert dpatch.plot([why, detector.explain(washer(101)[0])]).encoded()


def test_the_match_in_a_turned_copy_is_the_same_patch():
    good = np.random.default_rng(0).integers(0, 255, (2, 40, 40), np.uint8)
    detector = PatchDetector(**FIXED | {"augment": "spin", "stride": 1}).fit(good)
    finding = detector.explain(np.rot90(good[1])).findings[0]
    assert np.array_equal(finding.seen.crop(), finding.patch.crop())
    assert np.array_equal(turned(finding.match.crop(), 2), finding.patch.crop())


@pytest.mark.parametrize("rate", [0.01, 0.05])
def test_the_rate_of_false_alarms_holds_on_fresh_images(rate):
    """One threshold varies too, so the test has a new one for each hundred fresh images."""
    alarms = 0
    for draw in range(5):
        images = washers(([draw, n] for n in range(299)), side=32)
        alarms += np.sum(
            PatchDetector(**FIXED, false_alarms=rate).fit(images[:199]).predict(images[199:]) < 0
        )
    low, high = binom.interval(0.95, 500, rate)
    assert low <= alarms <= high


def test_too_few_images_say_what_they_can_promise():
    with pytest.warns(
        DpatchWarning, match="9 independent good images can promise 10% false alarms; 1% takes 99"
    ):
        PatchDetector(**FIXED).fit(washers(range(18)), groups=np.arange(18) // 2)


def test_copies_and_groups_do_not_lower_the_threshold(detector):
    images = washers(range(40))
    twice = PatchDetector(**FIXED, false_alarms=0.05).fit(np.concatenate([images, images]))
    nearly = np.concatenate([images, images ^ 1])
    grouped = PatchDetector(**FIXED, false_alarms=0.05).fit(nearly, groups=np.arange(80) % 40)
    assert twice.offset_ == pytest.approx(detector.offset_, rel=0.03) == grouped.offset_


def test_one_image_is_enough_and_more_mend_the_threshold():
    with pytest.warns(DpatchWarning, match="One good image can promise no rate"):
        detector = PatchDetector(network="none").fit(washers([0]))
    assert detector.score_samples(washers(range(1, 6))).min() > detector.score_samples(DEFECTS).max()
    assert detector.add(washers(range(1, 20))).info()["detector"]["promised"] == 1 / 21
    assert (detector.predict(DEFECTS) < 0).all()
    assert detector.remove([f"image {n}" for n in range(1, 20)]).info()["detector"]["promised"] is None
    with pytest.raises(InputError, match="no image would be left"):
        detector.remove("image 0")


def test_defects_among_the_good_images_are_set_aside(detector):
    spoiled = np.concatenate([washers(range(40)), washers(range(500, 503), "spot")])
    with pytest.warns(DpatchWarning, match="set aside 3 images"):
        blinded = PatchDetector(**FIXED, false_alarms=0.05).fit(spoiled)
    aside = {one["path"] for one in blinded.strangest_ if not one["matches"]}
    assert aside == {"image 40", "image 41", "image 42"} and (blinded.predict(spoiled[40:]) < 0).all()
    assert blinded.offset_ == pytest.approx(detector.offset_, rel=0.05)


def test_adding_a_false_alarm_mends_it_and_blinds_nothing():
    detector, odd = PatchDetector(**FIXED).fit(washers(range(40))), washer(600)[0]
    odd[::3] = 255
    before = detector.offset_
    assert detector.predict([odd]) == -1 and detector.add([odd]).predict([odd]) == 1
    assert detector.offset_ == before and not detector.strangest_[0]["sets_threshold"]
    assert detector.remove("image 40").predict([odd]) == -1


def test_auto_turns_copies_only_of_parts_that_lie_at_any_angle():
    bar = np.zeros((48, 48), np.uint8)
    bar[20:28, 6:40], bar[14:34, 34:40] = 200, 255
    noise = np.random.default_rng(0).integers(0, 9, (8, 48, 48), np.uint8)
    alike = PatchDetector(network="none").fit(bar // 2 + noise)
    anyhow = PatchDetector(network="none").fit([np.rot90(bar // 2 + one, n) for n, one in enumerate(noise)])
    assert (alike.settings_.augment, anyhow.settings_.augment) == ("none", "spin")
    assert alike.predict([np.rot90(bar // 2 + noise[0], 2)]) == -1


def test_by_default_it_takes_dinov2():
    detector = PatchDetector().fit(washers(range(3), side=128))
    good, bad = (detector.score_samples(washers(range(50, 53), kind, 128)) for kind in ("good", "scratch"))
    assert good.min() > bad.max() and "dinov2-small" in detector.info()["members"][0]["network"]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"rule": "fisher"}, "not for the task anomaly"),
        ({"preset": "koelsch2004"}, "is for classifying"),
        ({"points": "variance"}, "dense points"),
        ({"views": "mirror"}, "no partner, calibrate or views"),
        ({"task": "classify"}, "leave task out"),
        ({"false_alarms": 5}, "false_alarms cannot be 5"),
    ],
)
def test_a_setting_that_does_not_fit_the_task_is_refused(options, words):
    with pytest.raises(InputError, match=words):
        PatchDetector(network="none", **options).fit(washers(range(2)))


def test_a_classifier_points_here_and_takes_none_of_this():
    images = washers(range(4))
    for options, labels, words in (
        ({}, [0] * 4, "--task anomaly"),
        ({"rule": "novelty"}, [0, 0, 1, 1], "not for the task classify"),
        ({"false_alarms": 0.1}, [0, 0, 1, 1], "give --task anomaly"),
    ):
        with pytest.raises(InputError, match=words):
            PatchClassifier(**options).fit(images, labels)
    with pytest.raises(InputError, match="only the good ones"):
        PatchDetector(network="none").fit(images, ["good", "good", "good", "dent"])
