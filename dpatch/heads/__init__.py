"""The heads: from an image's patches to evidence for each class."""

from dpatch.heads.base import Head
from dpatch.heads.histograms.fisher import Fisher
from dpatch.heads.histograms.linear import Linear
from dpatch.heads.histograms.nearest import Nearest
from dpatch.heads.novelty import Novelty
from dpatch.heads.voting import Voting
from dpatch.setting_kinds import chosen

# By the setting `rule`.
HEADS: dict[str, type[Head]] = {
    "vote": Voting,
    "kernel": Voting,
    "nearest": Nearest,
    "naive-bayes": Linear,
    "gaussian": Linear,
    "loglinear": Linear,
    "fisher": Fisher,
    "novelty": Novelty,
}


def head_type(rule: str) -> type[Head]:
    return chosen(HEADS, "rule", rule)
