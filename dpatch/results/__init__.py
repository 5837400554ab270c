"""What the verbs give back: plain arrays and text, with no store behind them."""

from dpatch.results.detections import Detections, DetectorEvaluation, Finding, Inspection
from dpatch.results.evaluation import Evaluation
from dpatch.results.explanations import Cluster, Explanation, Review, Witness
from dpatch.results.findings import Audit, CopyGroup, Duplicate, Match, Matches, Suspect
from dpatch.results.maps import TileMap
from dpatch.results.positive import positive_class
from dpatch.results.predictions import Predictions
from dpatch.results.regions import Region
from dpatch.results.statistics import wilson_interval

__all__ = [
    "Audit",
    "Cluster",
    "CopyGroup",
    "Detections",
    "DetectorEvaluation",
    "Duplicate",
    "Evaluation",
    "Explanation",
    "Finding",
    "Inspection",
    "Match",
    "Matches",
    "Predictions",
    "Region",
    "Review",
    "Suspect",
    "TileMap",
    "Witness",
    "positive_class",
    "wilson_interval",
]
