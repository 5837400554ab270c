"""Two ways to the optimum of the log-linear model, from the same statistics.

A solver's `state` is a dictionary of arrays, so that it can be stored between passes. `trial` holds the
weights whose `Expectations` it wants next, and `weights` the best so far.
"""

from collections.abc import Mapping

import numpy as np
from scipy.linalg import get_blas_funcs

from dpatch.rules.loglinear import Curvature, Expectations
from dpatch.rules.preconditioners import Preconditioner

State = dict[str, np.ndarray]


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
    def __init__(self, precondition: Preconditioner, variance: float, tolerance: float) -> None:
        self.precondition, self.variance, self.tolerance = precondition, variance, tolerance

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
        direction = self._direction(gradient, pairs, found.doubt / self.precondition.weight / trial.shape[1])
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
        self, gradient: np.ndarray, pairs: list[tuple[np.ndarray, np.ndarray]], doubt: float
    ) -> np.ndarray:
        direction, shares = gradient.flatten(), []
        add_to = get_blas_funcs("axpy", (direction,))
        bends = [_dot(moved, turned) for moved, turned in pairs]
        for (moved, turned), bend in zip(pairs[::-1], bends[::-1], strict=True):
            shares.append(_dot(moved, direction) / bend)
            direction = add_to(turned.ravel(), direction, a=-shares[-1])
        direction = self.precondition(direction.reshape(gradient.shape), doubt).ravel()
        if pairs:
            direction *= bends[-1] / _dot(pairs[-1][1], self.precondition(pairs[-1][1], doubt))
        for (moved, turned), bend, share in zip(pairs, bends, shares[::-1], strict=True):
            direction = add_to(moved.ravel(), direction, a=share - _dot(turned, direction) / bend)
        return direction.reshape(gradient.shape)
