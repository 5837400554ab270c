"""Why a model decides as it does: for one image, for a class, and over a test set."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from dpatch.results.evaluation import Evaluation
from dpatch.results.regions import Region


class Witness(NamedTuple):
    """One of the patches that speak most for the predicted class, or for its rival."""

    label: Any
    rule: str
    lead: float  # what it gives this class, less what it gives the other
    patch: Region
    match: Region | None = None  # under a voting rule: the nearest training patch of this class
    copy: int = 0  # the match is in a copy that is mirrored if this is odd, then turned by copy // 2 quarters

    def summary(self) -> dict[str, Any]:
        match = self.match and self.match.summary()
        return self.patch.summary() | {
            "label": self.label,
            "rule": self.rule,
            "lead": self.lead,
            "match": match,
        }


@dataclass(frozen=True)
class Explanation:
    """scores = contributions.sum(axis=0) + bias + whole, with a column for each of `classes`."""

    image: Region
    classes: list[Any] = field(repr=False)
    predicted: Any
    rival: Any
    probabilities: np.ndarray = field(repr=False)
    scores: np.ndarray = field(repr=False)
    boxes: np.ndarray = field(repr=False)  # (patches, 4): x, y, width, height
    contributions: np.ndarray = field(repr=False)  # (patches, classes)
    bias: np.ndarray = field(repr=False)
    whole: np.ndarray = field(repr=False)  # the score of the rule `nearest`, which is no sum over patches
    witnesses: list[Witness] = field(repr=False)
    neighbours: list[tuple[Region, float]] = field(repr=False)  # under `nearest`, with their divergences

    @property
    def sides(self) -> tuple[int, int]:
        """The columns of the predicted class and of its rival."""
        return self.classes.index(self.predicted), self.classes.index(self.rival)

    def lead(self, values: np.ndarray) -> np.ndarray:
        """What `values` (..., classes) give the predicted class, less what they give the rival."""
        return values[..., self.sides[0]] - values[..., self.sides[1]]

    def spread(self, values: np.ndarray) -> np.ndarray:
        """A map as large as `image.picture`, with each patch's value shared evenly among its pixels."""
        height, width = self.image.picture.shape[:2]
        left, top, right, bottom = self.image.in_picture(self.boxes).T
        density, steps = values / ((right - left) * (bottom - top)), np.zeros((height + 1, width + 1))
        for y, x, sign in ((top, left, 1), (top, right, -1), (bottom, left, -1), (bottom, right, 1)):
            np.add.at(steps, (y, x), sign * density)
        return steps.cumsum(axis=0).cumsum(axis=1)[:-1, :-1]

    def evidence(self, label: Any) -> np.ndarray:
        """The map of what the patches give to a class, beyond what they give to the average class.

        What a patch gives to all alike, as a wide kernel's votes mostly are, decides nothing.
        """
        return self.spread(self.contributions[:, self.classes.index(label)] - self.contributions.mean(axis=1))

    def summary(self) -> dict[str, Any]:
        parts = {
            "probability": self.probabilities,
            "score": self.scores,
            "patches": self.contributions.sum(axis=0),
            "bias": self.bias,
            "whole": self.whole,
        }
        predicted, rival = (
            {"label": self.classes[k]} | {name: float(values[k]) for name, values in parts.items()}
            for k in self.sides
        )
        return {
            "path": self.image.path,
            "predicted": predicted,
            "rival": rival,
            "witnesses": [witness.summary() for witness in self.witnesses],
            "neighbours": [
                {"path": region.path, "label": region.label, "divergence": divergence}
                for region, divergence in self.neighbours
            ],
        }

    def to_xarray(self) -> Any:
        """`evidence` holds the maps of the two sides. `y` and `x` are in pixels of the user's own image."""
        import xarray

        sides = [self.predicted, self.rival]
        y, x = (
            self.image.frame[axis] + (np.arange(count) + 0.5) * self.image.frame[axis + 2] / count
            for count, axis in zip(self.image.picture.shape, (1, 0), strict=False)
        )
        return xarray.Dataset(
            {
                "image": (("y", "x", "channel"), self.image.picture),
                "evidence": (("side", "y", "x"), np.stack([self.evidence(label) for label in sides])),
                "contribution": (("patch", "label"), self.contributions),
                "box": (("patch", "edge"), self.boxes),
                "bias": ("label", self.bias),
                "whole": ("label", self.whole),
                "score": ("label", self.scores),
                "probability": ("label", self.probabilities),
            },
            {"label": self.classes, "side": sides, "y": y, "x": x, "edge": ["x", "y", "width", "height"]},
            {"path": self.image.path},
        )


class Cluster(NamedTuple):
    """A cluster of the codebook that speaks for a class, with members from that class's training images."""

    label: Any
    number: int
    weight: float  # for this class, less the mean over the classes; under `fisher`, the length of its weights
    paths: list[str]
    tiles: np.ndarray  # (members, side, side, 3) uint8: each patch is the middle third of its tile
    column: int | None = None  # the place of `label` in the model's classes, which gives it its colour


@dataclass(frozen=True)
class Review:
    """All that the report of an evaluation shows."""

    model: str
    rules: list[str]
    evaluation: Evaluation
    mistakes: list[tuple[str, Explanation]]  # with the true label, the worst first
    clusters: list[Cluster]
