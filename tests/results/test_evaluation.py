import dataclasses
import json

import numpy as np
import pytest
from scipy.special import softmax
from scipy.stats import binomtest, norm
from sklearn import metrics
from sklearn.calibration import calibration_curve

from dpatch import InputError
from dpatch.report.text import evaluation_lines, prediction_columns, prediction_rows
from dpatch.results import Evaluation, Predictions, positive_class
from dpatch.results.statistics import area, share


def evaluation_of(probabilities, labels, classes="ab", errors=None, **options):
    count = len(labels)
    predictions = Predictions(
        ["image"] * count, list(classes), np.array(probabilities), errors or [""] * count
    )
    return Evaluation(predictions, list(map(str, labels)), **options)


def two(second):
    return np.c_[1 - np.array(second), second]


@pytest.mark.parametrize("classes", [2, 5])
def test_each_figure_is_scikit_learns(classes):
    rng = np.random.default_rng(0)
    truth = rng.integers(classes, size=400)
    probabilities = softmax(
        np.eye(classes)[truth] + rng.normal(size=(20, classes))[rng.integers(20, size=400)], 1
    )
    summary, predicted = (
        evaluation_of(probabilities, truth, range(classes)).summary(),
        probabilities.argmax(1),
    )
    assert summary["error_rate"] == pytest.approx(metrics.zero_one_loss(truth, predicted))
    wilson = binomtest(summary["errors"], 400).proportion_ci(method="wilson")
    assert summary["interval"] == pytest.approx(tuple(wilson), abs=1e-5)
    assert 1 - summary["balanced_error_rate"] == pytest.approx(
        metrics.balanced_accuracy_score(truth, predicted)
    )
    assert summary["auc"] == pytest.approx(metrics.roc_auc_score(np.eye(classes)[truth], probabilities))
    for k in range(classes):
        figures, members, chosen = summary["classes"][str(k)], truth == k, predicted == k
        assert figures["auc"] == pytest.approx(metrics.roc_auc_score(members, probabilities[:, k]))
        assert figures["sensitivity"] == pytest.approx(metrics.recall_score(members, chosen))
        assert figures["specificity"] == pytest.approx(metrics.recall_score(~members, ~chosen))
        assert figures["precision"] == pytest.approx(metrics.precision_score(members, chosen))
    accuracy, confidence = calibration_curve(truth == predicted, probabilities.max(1), n_bins=15)
    assert [one["accuracy"] for one in summary["reliability"]] == pytest.approx(accuracy)
    assert [one["confidence"] for one in summary["reliability"]] == pytest.approx(confidence)
    assert ("sensitivity" in summary) == (classes == 2) and not {"by_group", "folds"} & set(summary)


def test_the_variances_are_those_of_resampling_groups():
    rng = np.random.default_rng(0)
    groups = np.arange(200).repeat(4)
    positive = groups % 2 == 0
    scores = positive + rng.normal(size=200)[groups] + 0.5 * rng.normal(size=800)
    draws = (4 * rng.integers(200, size=(400, 200, 1)) + np.arange(4)).reshape(400, -1)
    areas = [metrics.roc_auc_score(positive[rows], scores[rows]) for rows in draws]
    assert np.linalg.norm(area(scores, positive, groups).influence) == pytest.approx(np.std(areas), rel=0.1)
    _, low, high = share(scores > 0, groups)
    assert high - low == pytest.approx(2 * 1.96 * (scores > 0)[draws].mean(axis=1).std(), rel=0.1)


@pytest.mark.parametrize(
    ("counts", "gap", "correlation", "most"),
    [
        ((20, 20), 1, 0.7, 8),
        ((30, 6), 3, 0.9, 12),
        ((40, 2), 1.5, 0, 1),
        ((8, 8), 0, 0.9, 6),
        ((12, 12, 3), 2, 0.7, 6),
        ((2,) * 12, 1, 0.7, 4),
    ],
)
def test_the_intervals_cover(counts, gap, correlation, most):
    rng, classes = np.random.default_rng(0), len(counts)

    def summary(times):
        labels = np.arange(classes).repeat(np.multiply(counts, times))
        groups = np.arange(len(labels)).repeat(rng.integers(1, most + 1, len(labels)))
        noise = correlation**0.5 * rng.normal(size=(len(labels), classes))[groups]
        noise += (1 - correlation) ** 0.5 * rng.normal(size=noise.shape)
        scores = gap * np.eye(classes)[labels[groups]] + 2**0.5 * noise / classes**0.5
        return evaluation_of(softmax(scores, 1), labels[groups], range(classes), groups=groups).summary()

    truth, samples, last = summary(500), [summary(1) for _ in range(200)], str(classes - 1)
    if classes == 2:
        assert truth["auc"] == pytest.approx(norm.cdf(gap), abs=0.02)
    figures = [(lambda s: s, name) for name in ("error_rate", "balanced_error_rate", "auc")]
    figures += [
        (lambda s: s["classes"][last], name) for name in ("auc", "sensitivity", "specificity", "precision")
    ]
    for part, name in figures:
        bounds = [part(one)["interval" if name == "error_rate" else f"{name}_interval"] for one in samples]
        low, high = np.array([pair for pair in bounds if pair]).T
        assert np.mean((low <= part(truth)[name]) & (part(truth)[name] <= high)) >= 0.91, name


def test_without_errors_an_interval_is_that_of_the_groups():
    few = evaluation_of(two([0.1, 0.2, 0.8, 0.9]), "aabb").summary()
    copied = evaluation_of(
        two([0.1, 0.2, 0.8, 0.9] * 9), "aabb" * 9, groups=np.tile([7, 3, -1, 90], 9)
    ).summary()
    assert few["interval"] == pytest.approx((0, 0.49), abs=1e-3) and few["auc_interval"][0] < 0.5
    for name in ("interval", "auc_interval", "balanced_error_rate_interval", "sensitivity_interval"):
        assert copied[name] == pytest.approx(few[name]) == copied["by_group"][name]


def test_what_is_left_out_and_the_pooled_decision():
    summary = evaluation_of(
        two([0.6, 0.1, 0.9, 0.8, 0.3, 0.2, np.nan, 0.9]),
        "aabbabaa",
        errors=[""] * 6 + ["cut short", ""],
        groups=np.array([0, 0, 1, 2, 2, 3, 0, 0]),
        trained_on=np.arange(8) == 7,
        trained_groups=1,
        folds=np.arange(8) % 2,
        positive="b",
    ).summary()
    assert [summary[name] for name in ("images", "errors", "groups", "unreadable", "folds")] == [
        6,
        2,
        4,
        1,
        2,
    ]
    assert summary["trained_on"] == {"images": 1, "groups": 1}
    pooled = summary["by_group"]
    assert [pooled[name] for name in ("groups", "mixed", "errors", "sensitivity", "auc")] == [
        3,
        1,
        1,
        0.5,
        0.5,
    ]
    lines = evaluation_lines(summary)
    assert (
        lines[0] == "Error rate: 33.33% (2 of 6 images)" and "  Error rate: 33.33% (1 of 3 groups)" in lines
    )
    assert any(line.startswith("Warning: The model was trained on images of 1 of") for line in lines)


@pytest.mark.parametrize(
    ("labels", "options"),
    [("aa", {}), ("zz", {}), ("ab", {"trained_on": np.ones(2, bool)}), ("ab", {"groups": np.zeros(2, int)})],
)
def test_an_undefined_figure_is_null(labels, options):
    summary = evaluation_of(two([0.1, 0.2]), labels, **options).summary()
    json.dumps(summary, allow_nan=False)
    figures = summary.get("by_group", summary)
    assert figures["auc"] is figures["auc_interval"] is figures["sensitivity"] is None
    assert evaluation_lines(summary)


@pytest.mark.parametrize(
    ("classes", "counts", "positive"),
    [
        (["NORMAL", "covid"], [1, 9], "covid"),
        (["crack", "good"], [9, 1], "crack"),
        ([0, 1], [1, 9], "1"),
        ([False, True], [1, 9], "True"),
        (["no_tumour", "tumour"], [1, 9], "tumour"),
        (["good", "not-good"], [1, 9], "not-good"),
        (["cat", "dog"], [1, 9], "cat"),
        (["cat", "dog"], [5, 5], "dog"),
        (["a", "b", "normal"], [1, 2, 3], None),
    ],
)
def test_the_positive_class(classes, counts, positive):
    assert positive_class(classes, counts) == positive


def test_a_named_positive_class():
    assert positive_class([0, 1], [9, 1], 0) == "0"
    with pytest.raises(InputError, match="give 'a' or 'b'"):
        evaluation_of(two([0.1]), "a", positive="c")
    with pytest.raises(InputError, match="needs two classes"):
        positive_class("abc", [1, 1, 1], "a")


def test_the_probabilities_of_all_classes():
    predictions = Predictions(["x", "y"], [3, "b"], two([1e-12, np.nan]), ["", "empty"])
    assert prediction_columns([3, "b"], True) == (*prediction_columns([3, "b"]), "p_3", "p_b")
    assert list(prediction_rows(predictions, True)) == [
        ("x", 3, "1.000000", "", "1", "1e-12"),
        ("y", "", "", "empty", "", ""),
    ]


def test_a_cross_validations_interval_covers_chance():
    from sklearn.linear_model import Ridge
    from sklearn.model_selection import KFold, cross_val_predict

    covered, folds = [], np.arange(60) // 12
    for rng in map(np.random.default_rng, range(120)):
        rows, labels = rng.standard_normal((60, 80)), np.arange(60) % 2
        second = 1 / (1 + np.exp(0.5 - cross_val_predict(Ridge(50), rows, labels, cv=KFold(5))))
        found = dataclasses.replace(
            evaluation_of(np.c_[1 - second, second], list("ab" * 30), ["a", "b"]), folds=folds
        )
        covered.append(np.sum(np.array(found.summary()["auc_interval"]) < 0.5) == 1)
    assert np.mean(covered) >= 0.94
