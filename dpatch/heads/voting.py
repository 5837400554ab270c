"""The rules `vote` and `kernel`: index the training patches, and let an image's patches look them up."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dpatch.ann.build import build_tier
from dpatch.ann.lookup import TASK_BYTES, Index, Request, look_up
from dpatch.data.batches import Batch, Batches, Change, cut
from dpatch.describe.patches import Projected, encoder_of
from dpatch.errors import UnreadableImage
from dpatch.features.planes import planes_of
from dpatch.features.points import find_points
from dpatch.features.tangents import chosen_tangents
from dpatch.heads.validation import Validation
from dpatch.kernels.scores import Queries
from dpatch.kernels.shortlist import Neighbours
from dpatch.model.model import Member
from dpatch.rules.calibration import HeldOut, first_as_good
from dpatch.rules.voting import KERNEL_WIDTHS, patch_posteriors, sum_rule
from dpatch.runtime.journal import Journal
from dpatch.runtime.runner import Runner
from dpatch.settings import Settings
from dpatch.store.files import Store, digest
from dpatch.store.segments import Ref

# An approximate index lists this many classes for a patch. The rest get weight 0.
NEAREST_CLASSES = 32

# λ is chosen on about this many patches, of at least this many images.
_TUNING_PATCHES, _TUNING_IMAGES = 50_000, 60


def request_for(settings: Settings, classes: int) -> Request:
    """What a patch must find for the rule."""
    if settings.rule == "vote":
        return Request(1)
    return Request(classes if settings.index == "exact" else min(classes, NEAREST_CLASSES), per_class=True)


@dataclass(frozen=True)
class _Votes:
    store: Store
    projection: Ref
    settings: Settings
    batch: Batch
    classes: int
    variance: float
    widths: Sequence[float]

    def load(self) -> tuple[Queries, Any]:
        encoder, height = (
            encoder_of(self.store, self.projection, self.settings),
            1 + len(chosen_tangents(self.settings)),
        )
        rows, counts, own, errors = [np.zeros((0, height, self.settings.vector_size), np.float32)], [], [], []
        for image, skip in self.batch.images():
            failed = isinstance(image, UnreadableImage)
            if not isinstance(image, UnreadableImage):
                planes = planes_of(image, self.settings)
                rows.append(encoder.queries(planes, find_points(planes, self.settings)))
            counts.append(0 if failed else len(rows[-1]))
            own.append(skip)
            errors.append(str(image) if failed else "")
        return Queries.of(np.concatenate(rows), np.repeat(own, counts)), (np.array(counts), errors)

    def finish(self, found: Neighbours, context: Any) -> tuple[np.ndarray, list[str]]:
        counts, errors = context
        posteriors = (patch_posteriors(found.distances, width, self.variance) for width in self.widths)
        return np.stack(
            [sum_rule(own, found.labels, counts, self.classes) for own in posteriors], axis=1
        ), errors


def vote(
    runner: Runner,
    index: Index,
    member: Member,
    classes: int,
    images: Batches,
    workdir: str | None,
    widths: Sequence[float] | None = None,
) -> tuple[np.ndarray, list[str]]:
    """p(k|X) as (images, widths, classes), by default for the member's own λ; and each image's error."""
    settings = Settings.of(member["settings"])
    request = request_for(settings, classes)
    widths = [member["kernel_width"]] if widths is None else widths
    # A query visits about three shards.
    query_bytes = 3 * (4 * settings.vector_size * (1 + len(chosen_tangents(settings))) + 16 * request.k)
    most = min(
        2 * TASK_BYTES / query_bytes / member["patches"], TASK_BYTES / (8 * classes * len(widths)), 4096
    )
    lookups = [
        _Votes(index.store, member["projection"], settings, batch, classes, member["variance"], widths)
        for batch in cut(images, most, runner.threads)
    ]
    results = look_up(runner, "match-patches", index, lookups, request, workdir)
    return np.concatenate([scores for scores, _ in results]), [
        error for _, errors in results for error in errors
    ]


class VotingFit:
    """A voting member in training."""

    def __init__(
        self, journal: Journal, patches: Projected, base: Member, validation: Validation, settings: Settings
    ) -> None:
        self._journal, self._validation, self._settings = journal, validation, settings
        self._key = digest(patches.key, settings.of_stages("index", "rule"))
        tier = build_tier(journal, patches.key, patches.parts, settings.vector_size, settings)
        self._member: Member = {**base, "tiers": [tier], "variance": tier["variance"]}
        self._scores: dict[tuple[bytes, Change], dict[float, np.ndarray]] = {}

    def _width(self) -> float:
        settings = self._settings
        if settings.rule == "vote" or settings.kernel_width is not None:
            return 0.0 if settings.rule == "vote" else settings.kernel_width or 0.0
        return self._journal.once("choose-kernel-width", self._key, self._choose_width)

    def _choose_width(self) -> float:
        positions = self._validation.positions(max(_TUNING_PATCHES / self._member["patches"], _TUNING_IMAGES))
        if not len(positions):
            return KERNEL_WIDTHS[0]
        labels, scores = (
            self._validation.collection.labels[positions],
            self._vote(positions, 0, KERNEL_WIDTHS),
        )
        return KERNEL_WIDTHS[
            first_as_good([HeldOut(scores[width], labels, "equal") for width in KERNEL_WIDTHS])
        ]

    def _vote(
        self, positions: np.ndarray, change: Change, widths: Sequence[float]
    ) -> dict[float, np.ndarray]:
        known = self._scores.setdefault((positions.tobytes(), change), {})
        if not known.keys() >= set(widths):
            journal, validation = self._journal, self._validation
            folds = np.full(validation.collection.ids.max() + 1, -1, np.int8)
            folds[validation.collection.ids] = validation.folds
            index = Index(journal.store, self._member["tiers"], folds=folds)
            images, workdir = validation.images(positions, change), self._settings.workdir
            scores = vote(journal.runner, index, self._member, validation.classes, images, workdir, widths)[0]
            known.update(zip(widths, scores.transpose(1, 0, 2), strict=True))
        return known

    def held_out(self, positions: np.ndarray, change: Change = 0) -> np.ndarray:
        """Scores (images, classes) of training images, whose patches may not match any image of their fold."""
        width = self._width()
        return self._vote(positions, change, [width])[width]

    def member(self) -> Member:
        return {**self._member, "kernel_width": self._width()}
