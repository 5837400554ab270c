import numpy as np
import pytest
from scipy import sparse, special, stats
from scipy.spatial.distance import jensenshannon
from sklearn.linear_model import LogisticRegression

from dpatch.rules import loglinear, solvers
from dpatch.rules.calibration import HeldOut, first_as_good
from dpatch.rules.linear import ClassSums, gaussian, naive_bayes
from dpatch.rules.nearest import jensen_shannon
from dpatch.rules.preconditioners import ByClass, Sketched
from dpatch.rules.voting import patch_posteriors, sum_rule


def histograms(classes, count=90, bins=12, seed=0):
    rng = np.random.default_rng(seed)
    labels, typical = np.arange(count) % classes, rng.dirichlet(np.full(bins, 8.0), classes)
    return np.stack([rng.multinomial(30, typical[label]) for label in labels]) / 30, labels


def batch_of(rows, labels, folds=None):
    return loglinear.Examples(
        rows, labels, np.ones(len(labels)), np.full(len(labels), -1) if folds is None else folds
    )


def solve(name, batch, classes, variance, tolerance, models=1):
    """The last state, and the objective of each pass."""
    survey = loglinear.Curvature.of(batch)
    if name == "gis":
        solver = solvers.Gis(loglinear.observed(batch, models, classes), survey, variance, tolerance)
    elif name == "lbfgs by class":
        totals = ClassSums.of(batch.histograms, batch.labels, classes)
        solver = solvers.Lbfgs(ByClass(totals, np.ones(classes), variance), variance, tolerance)
    else:
        solver = solvers.Lbfgs(Sketched(survey, variance), variance, tolerance)
    state, objectives = solvers.initial(np.zeros((batch.histograms.shape[1], models, classes))), []
    while not state["converged"] and state["passes"] < 20_000:
        found = loglinear.expectations(batch, state["trial"])
        objectives.append(solvers.penalised(state["trial"], found, variance)[0])
        state = solver.step(state, found)
    return state, np.array(objectives)


def test_equation_1():
    distances = np.sort(np.random.default_rng(0).random((20, 4)) * 5, axis=1)
    densities = np.exp(-distances / (2 * 0.7**2 * 1.3))
    np.testing.assert_allclose(
        patch_posteriors(distances, 0.7, 1.3), densities / densities.sum(axis=1, keepdims=True)
    )


def test_a_narrow_kernel_is_direct_voting_and_a_missing_class_has_no_weight():
    distances = np.array([[1e6, 1e6 + 1, np.inf], [np.inf] * 3], np.float32)
    for width in (0, 1e-200, 1e-3):
        assert patch_posteriors(distances, width, 1).tolist() == [[1, 0, 0], [0, 0, 0]]
    assert patch_posteriors(distances, 1e9, 1)[0].tolist() == pytest.approx([0.5, 0.5, 0])


def test_the_sum_rule_is_the_mean_over_each_images_patches():
    posteriors, labels = np.array([[0.75, 0.25], [1, 0], [0.5, 0.5]]), np.array([[2, 0], [0, -1], [1, 2]])
    expected = [[0.625, 0, 0.375], [0, 0, 0], [0, 0.5, 0.5]]
    assert sum_rule(posteriors, labels, np.array([2, 0, 1]), 3).tolist() == expected


def test_jensen_shannon_is_twice_scipys_divergence():
    rows = histograms(3, 14, 40)[0]
    expected = [[2 * jensenshannon(h, other) ** 2 for other in rows] for h in rows[:5]]
    np.testing.assert_allclose(
        jensen_shannon(sparse.csr_array(rows[:5]), sparse.csr_array(rows)), expected, atol=1e-6
    )


def sums_in_two_parts(rows, labels, classes):
    return ClassSums.of(rows[:31], labels[:31], classes) + ClassSums.of(
        sparse.csr_array(rows[31:]), labels[31:], classes
    )


def test_naive_bayes_weights_are_the_log_posteriors_of_the_clusters():
    rows, labels = histograms(3)
    shares = np.stack([rows[labels == k].sum(axis=0) for k in range(3)], axis=1) / rows.sum(axis=0)[:, None]
    rule = naive_bayes(sums_in_two_parts(rows, labels, 3), "observed")
    np.testing.assert_allclose(rule.scores(rows), rows @ np.log(shares), atol=5e-3)


@pytest.mark.parametrize("priors", ["equal", "observed"])
def test_the_gaussian_rule_is_bayes_rule_with_pooled_variances(priors):
    rows, labels = histograms(3)
    labels[:20] = 0
    means = np.stack([rows[labels == k].mean(axis=0) for k in range(3)])
    joint = stats.norm.logpdf(rows[:, None], means, (rows - means[labels]).std(axis=0)).sum(axis=2)
    joint += np.log(np.bincount(labels)) if priors == "observed" else 0
    scores = gaussian(sums_in_two_parts(rows, labels, 3), priors).scores(rows)
    np.testing.assert_allclose(special.softmax(scores, axis=1), special.softmax(joint, axis=1), atol=1e-9)


@pytest.mark.parametrize("estimate", [naive_bayes, gaussian])
def test_unused_clusters_and_zero_variances_give_finite_answers(estimate):
    rule = estimate(ClassSums.of(np.eye(4)[[0, 0, 1, 1]], np.array([0, 0, 1, 1]), 2), "equal")
    scores = rule.scores(np.eye(4))
    assert np.isfinite(scores).all() and scores[:2].argmax(axis=1).tolist() == [0, 1]


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("classes", [3, 40])
def test_expectations_follow_their_formula_and_leave_out_each_fold(form, classes):
    rng = np.random.default_rng(0)
    (rows, labels), weights, folds = (
        histograms(classes),
        rng.standard_normal((12, 2, classes)),
        rng.integers(-1, 2, 90),
    )
    found = loglinear.expectations(batch_of(form(rows), labels, folds), weights)
    loss = 0
    for model in range(2):
        h, own = rows[folds != model], labels[folds != model]
        posteriors = special.softmax(h @ weights[:, model], axis=1)
        loss -= np.log(posteriors[np.arange(len(h)), own]).sum()
        np.testing.assert_allclose(
            found.residuals[:, model], h.T @ (np.eye(classes)[own] - posteriors), atol=1e-9
        )
    assert found.loss == pytest.approx(loss)


@pytest.mark.parametrize("seed", range(4))
def test_gis_never_lowers_its_objective(seed):
    rows, labels = histograms(2 + seed, seed=seed)
    rows = np.pad(np.sqrt(rows) if seed % 2 else rows, ((0, 0), (0, 1)))  # with an unused cluster
    objectives = solve("gis", batch_of(rows, labels), 2 + seed, 10.0, 1e-5)[1]
    assert len(objectives) > 10 and (np.diff(objectives) >= -1e-10).all()


def test_one_gis_step_decides_as_naive_bayes():
    rows, labels = histograms(3)
    batch = batch_of(rows, labels)
    solver = solvers.Gis(loglinear.observed(batch, 1, 3), loglinear.Curvature.of(batch), 1e12, 0)
    start = solvers.initial(np.zeros((12, 1, 3)))
    weights = solver.step(start, loglinear.expectations(batch, start["trial"]))["trial"][:, 0]
    masses = rows.T @ np.eye(3)[labels]
    np.testing.assert_allclose(weights, np.log(3 * masses / masses.sum(axis=1, keepdims=True)), atol=1e-6)


@pytest.mark.parametrize("name", ["gis", "lbfgs", "lbfgs by class"])
@pytest.mark.parametrize("classes", [2, 4])
def test_both_solvers_agree_with_scikit_learn(name, classes):
    rows, labels = histograms(classes)
    state = solve(name, batch_of(sparse.csr_array(rows), labels), classes, 30.0, 1e-9)[0]
    theirs = LogisticRegression(
        C=30.0 * (2 if classes == 2 else 1), fit_intercept=False, tol=1e-10, max_iter=9999
    )
    ours = special.softmax(rows @ state["weights"][:, 0], axis=1)
    assert state["converged"]
    np.testing.assert_allclose(ours, theirs.fit(rows, labels).predict_proba(rows), atol=2e-4)


def test_lbfgs_needs_a_twentieth_of_the_passes_of_gis():
    rows, labels = histograms(3, 300, 200)
    quick, slow = (solve(name, batch_of(rows, labels), 3, 1e3, 1e-5)[1] for name in ("lbfgs", "gis"))
    close = quick.max() - 1e-3 * abs(quick.max())
    assert slow.max() >= close and 20 * np.argmax(quick >= close) <= np.argmax(slow >= close)


def test_the_preconditioner_by_class_inverts_each_classes_moments():
    rows, labels = histograms(4, 40)
    weights, gradient = np.array([0.5, 1, 2, 1]), np.random.default_rng(0).standard_normal((12, 2, 4))
    gradient -= gradient.mean(axis=2, keepdims=True)
    scatters = np.array([10 * weights[k] * rows[labels == k].var(axis=0) for k in range(4)])
    expected = np.empty_like(gradient)
    for k, scatter in enumerate((scatters + scatters.mean(axis=0)) / 2):
        mean = rows[labels == k].mean(axis=0)
        moments = np.diag(scatter) + 10 * weights[k] * np.outer(mean, mean)
        expected[:, :, k] = np.linalg.solve(0.3 * moments + np.eye(12) / 50, gradient[:, :, k])
    found = ByClass(ClassSums.of(rows, labels, 4), weights, 50)(gradient, 0.3)
    np.testing.assert_allclose(found, expected - expected.mean(axis=2, keepdims=True), atol=1e-3)


def test_calibration_finds_the_temperature_that_made_the_labels():
    rng = np.random.default_rng(0)
    scores = rng.standard_normal((4000, 3))
    labels = (2.5 * scores + rng.gumbel(size=scores.shape)).argmax(axis=1)
    assert HeldOut(scores, labels, "observed").calibration.gain == pytest.approx(2.5, rel=0.06)


def test_a_few_right_answers_do_not_make_it_certain():
    held = HeldOut(np.eye(2)[[0, 1] * 4], np.array([0, 1] * 4), "equal")
    assert special.expit(held.calibration.gain) == pytest.approx(0.9, abs=1e-3)


def test_an_earlier_candidate_wins_unless_a_later_one_is_clearly_better():
    labels, noise = np.arange(400) % 2, np.random.default_rng(0).standard_normal((400, 2))
    poor, fair, slightly_better = (
        HeldOut(noise + lead * np.eye(2)[labels], labels, "equal") for lead in (0.5, 2, 2.02)
    )
    assert first_as_good([poor, fair, slightly_better]) == 1


@pytest.mark.parametrize("classes", [2, 4])
def test_a_squeezed_model_reaches_its_optimum_and_learns_nothing_from_its_fold(classes):
    from scipy.optimize import minimize

    rng, labels, folds = np.random.default_rng(0), np.arange(60) % classes, np.arange(60) // 40 - 1
    rows = (rng.standard_normal((60, 100)) + np.eye(100)[labels] * 3 + 1) / 14
    batch = batch_of(rows, labels, folds)

    def naive(flat):
        scores = rows[:40] @ flat.reshape(100, classes)
        likelihood = special.log_softmax(scores, axis=1)[np.arange(40), labels[:40]].sum()
        return -likelihood + 0.7 * np.square(scores).sum() / 2 + flat @ flat / 40

    solver = solvers.Lbfgs(Sketched(loglinear.Curvature.of(batch), 20, squeezed=True), 20, 1e-6)
    state = solvers.initial(np.zeros((100, 1, classes)))
    while not state["converged"]:
        state = solver.step(state, loglinear.expectations(batch, state["trial"], 0.7))
    best = minimize(naive, np.zeros(100 * classes), method="L-BFGS-B", tol=1e-12).x.reshape(100, classes)
    np.testing.assert_allclose(rows @ state["weights"][:, 0], rows @ best, atol=5e-3)


@pytest.mark.parametrize(
    ("rare", "spread", "least_recall"), [(2, 0.1, 0.95), (3, 0.001, 0.95), (200, 0.1, 0.8)]
)
def test_a_few_high_scores_do_not_set_the_bar_for_a_rare_class(rare, spread, least_recall):
    rng, labels = np.random.default_rng(0), np.repeat([0, 1], [600, rare])
    leads = np.r_[rng.normal(-1, spread, 600), np.linspace(0.8, 1.2, rare)]
    gain, offsets = HeldOut(np.c_[-leads, leads], labels, "equal", np.bincount(labels)).guarded()
    bar = (offsets[0] - offsets[1]) / gain / 2
    assert np.mean(leads[:600] < bar) > 0.97 and stats.norm.sf(bar, 0.5, 0.6) > least_recall - 0.02
