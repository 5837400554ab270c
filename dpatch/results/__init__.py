"""What the verbs give back: plain arrays and text, with no store behind them."""

from dpatch.results.explanations import Cluster, Explanation, Review, Witness
from dpatch.results.findings import Audit, Duplicate, Match, Matches, Suspect
from dpatch.results.predictions import Evaluation, Predictions, wilson_interval
from dpatch.results.regions import Region

__all__ = [
    "Audit",
    "Cluster",
    "Duplicate",
    "Evaluation",
    "Explanation",
    "Match",
    "Matches",
    "Predictions",
    "Region",
    "Review",
    "Suspect",
    "Witness",
    "wilson_interval",
]
