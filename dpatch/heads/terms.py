"""One member's score of an image, taken apart on the workers."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from dpatch.ann.lookup import look_up
from dpatch.describe.patches import encoder_of
from dpatch.features.boxes import relative_boxes
from dpatch.features.histograms import pooling_squares
from dpatch.features.patches import relative_positions
from dpatch.features.planes import planes_of
from dpatch.features.points import find_points
from dpatch.heads.histograms import Describer, read_rows, readings
from dpatch.heads.voting import request_for
from dpatch.kernels.scores import Queries
from dpatch.kernels.shortlist import Neighbours
from dpatch.model.model import HistogramShard, Member, Model
from dpatch.rules.linear import LinearRule
from dpatch.rules.nearest import jensen_shannon
from dpatch.rules.shares import bin_shares, mass_rates, vote_shares
from dpatch.rules.voting import patch_posteriors
from dpatch.runtime.cache import arrays_of
from dpatch.runtime.runner import Runner
from dpatch.settings import Settings
from dpatch.store.files import Store

# Masses that are held at a time.
_MASSES = 2**22

# Training images that `nearest` lists for each class.
_NEIGHBOURS = 4


class Terms(NamedTuple):
    """With a column for every class number."""

    boxes: np.ndarray  # (patches, 4), relative
    shares: np.ndarray  # (patches, classes)
    rest: np.ndarray  # (classes,): the bias, or all of the score under `nearest`
    matches: Neighbours | None = None  # of each patch, under a voting rule
    nearest: np.ndarray | None = None  # (n, 3): divergence, class and id of training images, nearest first


@dataclass(frozen=True)
class _Ballot:
    store: Store
    member: Member
    classes: int
    image: np.ndarray

    def load(self) -> tuple[Queries, Any]:
        settings = Settings.of(self.member["settings"])
        planes = planes_of(self.image, settings)
        points = find_points(planes, settings)
        rows = encoder_of(self.store, self.member["projection"], settings).queries(planes, points)
        return Queries.of(rows), relative_boxes(points, self.image.shape, settings)

    def finish(self, found: Neighbours, context: Any) -> Terms:
        posteriors = patch_posteriors(found.distances, self.member["kernel_width"], self.member["variance"])
        return Terms(
            context, vote_shares(posteriors, found.labels, self.classes), np.zeros(self.classes), found
        )


def _linear(image: np.ndarray, shared: tuple[Store, Member]) -> Terms:
    store, member = shared
    describer, rule = Describer.of(store, member), LinearRule(**arrays_of(store, member["linear"]))
    settings, quantiser = describer.settings, describer.quantiser()
    planes = planes_of(image, settings)
    points = find_points(planes, settings)
    vectors = encoder_of(store, member["projection"], settings).vectors(planes, points)
    positions = relative_positions(planes, points)
    squares = pooling_squares(positions, settings.pooling)
    totals = quantiser.masses(vectors, squares, settings.bins // settings.clusters)
    rates, shares = mass_rates(rule.weights, quantiser.histogram(vectors, positions), totals), []
    for start in range(0, len(points), step := max(_MASSES // settings.clusters, 1)):
        some = vectors[start : start + step]
        masses = quantiser.masses(some, np.arange(len(some))[:, None], len(some))
        shares.append(bin_shares(masses, squares[start : start + step], rates))
    return Terms(relative_boxes(points, image.shape, settings), np.concatenate(shares), rule.bias)


def _first_of_each_class(found: np.ndarray) -> np.ndarray:
    """Of rows (divergence, class, id): the nearest few of each class, each image once, nearest first."""
    found = found[np.lexsort((found[:, 2], found[:, 0]))]
    found = found[np.sort(np.unique(found[:, 2], return_index=True)[1])]
    by_class = np.argsort(found[:, 1], kind="stable")
    ranks = np.arange(len(found)) - np.searchsorted(found[by_class, 1], found[by_class, 1])
    return found[np.sort(by_class[ranks < _NEIGHBOURS])]


class _Nearest(NamedTuple):
    each: list[np.ndarray]

    def __add__(self, other: "_Nearest") -> "_Nearest":  # type: ignore[override]
        pairs = zip(self.each, other.each, strict=True)
        return _Nearest([_first_of_each_class(np.concatenate(pair)) for pair in pairs])


def _compare(store: Store, shards: list[HistogramShard], tests: sparse.csr_array) -> _Nearest:
    rows = read_rows(store, shards)
    divergences = jensen_shannon(tests, sparse.csr_array(rows.histograms))
    return _Nearest([_first_of_each_class(np.c_[own, rows.labels, rows.images]) for own in divergences])


def _nearest(
    runner: Runner, store: Store, member: Member, classes: int, images: Sequence[np.ndarray]
) -> list[Terms]:
    describer = Describer.of(store, member)
    planes = (planes_of(image, describer.settings) for image in images)
    tests = np.stack(list(describer.each((own, find_points(own, describer.settings)) for own in planes)))
    tasks = [partial(_compare, store, group) for group in readings(member["histograms"], len(images))]
    terms = []
    for found in runner.reduce("compare-histograms", tasks, sparse.csr_array(tests)).each:
        least = np.full(classes, found[-1, 0])
        np.minimum.at(least, found[:, 1].astype(int), found[:, 0])
        terms.append(Terms(np.zeros((0, 4)), np.zeros((0, classes)), -least, nearest=found))
    return terms


def terms_of(
    runner: Runner, model: Model, member: Member, images: Sequence[np.ndarray], workdir: str | None
) -> list[Terms]:
    """For each of a few working images."""
    store, classes = model.store, len(model.record["classes"])
    if "tiers" in member:
        ballots = [_Ballot(store, member, classes, image) for image in images]
        request = request_for(Settings.of(member["settings"]), classes)
        return look_up(runner, "match-patches", model.index(member), ballots, request, workdir)
    if "linear" in member:
        return runner.map("weigh-patches", [partial(_linear, image) for image in images], (store, member))
    return _nearest(runner, store, member, classes, images)
