"""Two ways to the optimum of the log-linear model, from the same statistics.

A solver's `state` is a dictionary of arrays, so that it can be stored between passes. `trial` holds the
weights whose `Expectations` it wants next, and `weights` the best so far.
"""

from collections.abc import Mapping

import numpy as np
from scipy.linalg import get_blas_funcs

from dpatch.rules.loglinear import Curvature, Expectations, probe

State = dict[str, np.ndarray]

_COLUMNS = 100


def _dot(first: np.ndarray, second: np.ndarray) -> float:
    return float(np.vdot(first, second))


def penalised(weights: np.ndarray, found: Expectations, variance: float) -> tuple[float, np.ndarray]:
    """The objective, and its gradient."""
    penalty = float(np.square(weights).sum(dtype=np.float64)) / (2 * variance)
    return -found.loss - penalty, found.residuals - weights / variance


def initial(weights: np.ndarray) -> State:
    return {"weights": weights, "trial": weights, "passes": np.array(0), "converged": np.array(False)}


class Gis:
    """Generalised iterative scaling with a Gaussian prior. No step lowers the objective."""

    def __init__(self, observed: np.ndarray, survey: Curvature, variance: float, tolerance: float) -> None:
        self.observed, self.largest_sum = observed, max(survey.largest_sum, 1e-30)
        self.variance, self.tolerance = variance, tolerance

    def step(self, state: Mapping[str, np.ndarray], found: Expectations) -> State:
        weights = state["trial"]
        objective, gradient = penalised(weights, found, self.variance)
        expected = np.maximum(self.observed - found.residuals, 1e-30)
        change = gis_change(self.observed, expected, weights, self.variance, self.largest_sum)
        # The prior makes the objective strongly concave, which bounds what is left to gain.
        left = self.variance * _dot(gradient, gradient) / 2
        return {
            "weights": weights,
            "trial": (weights + change).astype(weights.dtype),
            "passes": state["passes"] + 1,
            "converged": np.array(left <= 10 * self.tolerance * abs(objective)),
        }


def gis_change(
    observed: np.ndarray, expected: np.ndarray, weights: np.ndarray, variance: float, largest_sum: float
) -> np.ndarray:
    """The δ that solves N − (λ + δ)/s² = Q·exp(Fδ), by Newton's method. With no prior it is log(N/Q)/F."""
    # The two sides differ by a convex function, so Newton's method closes in from any start above the root.
    room = observed - weights / variance
    change = np.log(np.maximum(room / expected, 1)) / largest_sum
    for _ in range(100):
        scaled = expected * np.exp(largest_sum * change)
        step = (scaled + change / variance - room) / (largest_sum * scaled + 1 / variance)
        change -= step
        if np.abs(step).max() < 1e-9:
            break
    return change


class Lbfgs:
    """L-BFGS, preconditioned by a sketch of the histograms' second moments S.

    The curvature is about c·S + I/s², with c from the model's doubt. S is taken as its Nyström
    approximation F Fᵀ plus a diagonal for the rest, which the Woodbury identity inverts.

    A `squeezed` model fits each image closely, and S holds the images that it leaves out too. Only the main axes
    of S then count, or the steps would pull those images' scores to zero.
    """

    def __init__(self, survey: Curvature, variance: float, tolerance: float, squeezed: bool = False) -> None:
        self.variance, self.tolerance, self.weight = variance, tolerance, max(survey.weight, 1e-30)
        sketch = survey.sketch.astype(np.float64)
        values, vectors = np.linalg.eigh(probe(*sketch.shape).T @ sketch)
        kept = values > 1e-5 * max(values[-1], 1e-30)
        factor = sketch @ (vectors[:, kept] / np.sqrt(values[kept]))
        self.rest = np.maximum(survey.diagonal - (factor**2).sum(axis=1), 0)
        if squeezed and factor.size:
            values, vectors = np.linalg.eigh(factor.T @ factor)
            first = len(values) - min(len(values) // 2, int(self.weight) // 6)
            factor, self.rest = factor @ vectors[:, first:], np.full(len(factor), values[first - 1])
        self.factor = factor
        self._inverse: tuple[int, np.ndarray, np.ndarray] | None = None

    def step(self, state: Mapping[str, np.ndarray], found: Expectations) -> State:
        trial = state["trial"]
        objective, gradient = penalised(trial, found, self.variance)
        new = {**state, "passes": state["passes"] + 1}
        pairs = [(state[f"moved{i}"], state[f"turned{i}"]) for i in range(12) if f"moved{i}" in state]
        if "gradient" in state:
            moved = trial - state["weights"]
            promised, gained = _dot(moved, state["gradient"]), objective - float(state["objective"])
            if not gained >= 1e-4 * promised:
                # Too far: go back to the top of the parabola through what is known.
                share = float(np.clip(np.nan_to_num(promised / (2 * (promised - gained))), 0.1, 0.5))
                stalled = promised <= 0.01 * self.tolerance * abs(float(state["objective"]))
                return new | {"trial": state["weights"] + share * moved, "converged": np.array(stalled)}
            turned = state["gradient"] - gradient
            if _dot(moved, turned) > 0:
                pairs = [*pairs, (moved, turned)][-int(np.clip(2**24 // trial.size, 4, 12)) :]
        _, models, classes = trial.shape
        direction = self._direction(gradient, pairs, found.doubt / self.weight / models / (classes - 1))
        # What the quadratic model says is left to gain; it must be small twice running.
        small = _dot(direction, gradient) / 2 <= self.tolerance * abs(objective)
        for i, (moved, turned) in enumerate(pairs):
            new[f"moved{i}"], new[f"turned{i}"] = moved, turned
        return new | {
            "weights": trial,
            "trial": trial + direction,
            "objective": np.array(objective),
            "gradient": gradient,
            "small": np.array(small),
            "converged": np.array(small and bool(state.get("small", False))),
        }

    def _direction(
        self, gradient: np.ndarray, pairs: list[tuple[np.ndarray, np.ndarray]], curvature: float
    ) -> np.ndarray:
        direction, shares = gradient.flatten(), []
        add_to = get_blas_funcs("axpy", (direction,))
        bends = [_dot(moved, turned) for moved, turned in pairs]
        for (moved, turned), bend in zip(pairs[::-1], bends[::-1], strict=True):
            shares.append(_dot(moved, direction) / bend)
            direction = add_to(turned.ravel(), direction, a=-shares[-1])
        (scale, shrink), length = self._inverse_at(curvature), 0.0
        columns = direction.reshape(len(scale), -1)
        # These products need 64 bits, and a few columns of those stay in the cache.
        for first in range(0, columns.shape[1], _COLUMNS):
            some = np.s_[:, first : first + _COLUMNS]
            scaled = columns[some] * scale
            columns[some] = (scaled - shrink @ (shrink.T @ scaled)) * scale
            if pairs:
                latest = pairs[-1][1].reshape(columns.shape)[some] * scale
                length += _dot(latest, latest) - float(np.square(shrink.T @ latest).sum())
        if pairs:
            direction *= bends[-1] / length
        for (moved, turned), bend, share in zip(pairs, bends, shares[::-1], strict=True):
            direction = add_to(moved.ravel(), direction, a=share - _dot(turned, direction) / bend)
        return direction.reshape(gradient.shape)

    def _inverse_at(self, curvature: float) -> tuple[np.ndarray, np.ndarray]:
        """The preconditioner is scale · (I − shrink shrinkᵀ) · scale."""
        level = round(np.log2(max(curvature, 1e-12)))
        if self._inverse is None or self._inverse[0] != level:
            scale = 1 / np.sqrt(2.0**level * self.rest + 1 / self.variance)[:, None]
            factor = self.factor * scale
            values, vectors = np.linalg.eigh(2.0**level * factor.T @ factor)
            shrink = factor @ (vectors * np.sqrt(2.0**level / (1 + np.maximum(values, 0))))
            self._inverse = (level, scale, shrink)
        return self._inverse[1:]
