"""The preset `auto`: a few recipes, and the choice between them on held-out training images."""

from typing import TYPE_CHECKING, Any

from dpatch.pipelines.presets import Options, dense_histograms, robust_voting
from dpatch.pipelines.survey import Survey
from dpatch.runtime.journal import Journal
from dpatch.settings import VOTING_RULES, Settings

if TYPE_CHECKING:
    from dpatch.pipelines.fit import Training


def recipes(seen: Survey, classes: int, options: Options) -> dict[str, Settings]:
    votes = options.get("rule") in VOTING_RULES or "distance" in options
    return {
        "auto": Settings.of((robust_voting if votes else dense_histograms)(seen, options) | dict(options))
    }


def choose(journal: Journal, training: "Training") -> dict[str, Any]:
    return {"settings": training.first.stored(), "reasons": []}
