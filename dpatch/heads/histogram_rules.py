"""The rules that decide on an image's histogram: `nearest`, and the three linear ones."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from scipy import sparse

from dpatch.ann.codebook import learn_codebook
from dpatch.clustering import lbg
from dpatch.data.batches import Batch, Batches, Change, cut
from dpatch.describe.patches import Projected
from dpatch.heads.histograms import Describer, make_histograms, read_rows, readings
from dpatch.heads.linear import LinearTrainer
from dpatch.heads.validation import Validation
from dpatch.model.model import HistogramShard, Member
from dpatch.rules.linear import LinearRule
from dpatch.rules.nearest import jensen_shannon
from dpatch.runtime.cache import arrays_of
from dpatch.runtime.journal import Journal
from dpatch.runtime.runner import Runner
from dpatch.settings import Settings
from dpatch.store.files import Store, digest
from dpatch.store.segments import Ref

# Bounds on one scoring task.
_TASK_PATCHES, _TASK_VALUES = 400_000, 2**21

# Scores that are gathered at a time, so that the client does not hold those of many classes twice.
_WAVE_VALUES = 2**21


def _nearest_scores(
    store: Store, shards: Sequence[HistogramShard], tests: sparse.csr_array, skip: np.ndarray, classes: int
) -> np.ndarray:
    """Minus the divergence to the nearest training image of each class."""
    least = np.full((classes, tests.shape[0]), np.inf)
    for group in readings(shards, tests.shape[0]):
        rows = read_rows(store, group)
        references = sparse.csr_array(rows.histograms)
        for start in range(0, len(rows.images), step := max(_TASK_VALUES // tests.shape[0], 1)):
            some = slice(start, start + step)
            divergences = jensen_shannon(tests, references[some])
            divergences[skip[:, None] == rows.images[some]] = np.inf
            np.minimum.at(least, rows.labels[some], divergences.T)
    found = np.isfinite(least)
    return -np.where(found, least, np.where(found, least, 0).max(axis=0) + 1).T


def _score(
    batch: Batch, classes: int, rules: Sequence[Ref], shared: tuple[Store, Member]
) -> tuple[np.ndarray, list[str]]:
    store, member = shared
    histograms, skip, errors = Describer.of(store, member).describe(batch)
    if member["settings"]["rule"] == "nearest":
        return _nearest_scores(store, member["histograms"], histograms, skip, classes)[:, None], errors
    return np.stack(
        [LinearRule(**arrays_of(store, rule)).scores(histograms) for rule in rules], axis=1
    ), errors


def score(
    runner: Runner,
    store: Store,
    member: Member,
    classes: int,
    images: Batches,
    rules: Sequence[Ref] | None = None,
) -> tuple[np.ndarray, list[str]]:
    """Scores (images, rules, classes), by default under the member's own rule; and each image's error."""
    settings = Settings.of(member["settings"])
    if rules is None:
        rules = [member["linear"]] if "linear" in member else []
    entries = settings.bins if settings.assignment == "soft" else min(settings.bins, 4 * member["patches"])
    most = min(_TASK_PATCHES / member["patches"], _TASK_VALUES / max(entries, classes * len(rules)))
    tasks = [partial(_score, batch, classes, rules) for batch in cut(images, most, runner.threads)]
    scores, errors = np.empty((len(images), max(len(rules), 1), classes)), list[str]()
    wave = max(_WAVE_VALUES * len(tasks) // max(scores.size, 1), 2 * runner.threads)
    for start in range(0, len(tasks), wave):
        for own, causes in runner.map("score-histograms", tasks[start : start + wave], (store, member)):
            scores[len(errors) : len(errors) + len(own)] = own
            errors += causes
    return scores, errors


class HistogramFit:
    """A member with a histogram rule, in training."""

    def __init__(
        self, journal: Journal, patches: Projected, base: Member, validation: Validation, settings: Settings
    ) -> None:
        self._journal, self._validation, self._settings = journal, validation, settings
        # Soft assignment blurs the codebook, which therefore need not be as fine.
        effort = lbg.QUICK if settings.assignment == "soft" else lbg.THOROUGH
        shape = (settings.clusters, settings.vector_size)
        codebook = learn_codebook(
            journal, "learn-codebook", patches.key, patches.parts, shape, settings.seed, effort=effort
        )
        key = digest(patches.key, settings.of_stages("histograms"))
        shards = make_histograms(
            journal, key, patches.parts, Describer(journal.store, settings, patches.projection, codebook)
        )
        self._member: Member = {**base, "codebook": codebook, "histograms": shards}
        sizes = np.bincount(validation.collection.labels, minlength=validation.classes)
        self._trainer = LinearTrainer(journal, key, shards, sizes, settings)

    def held_out(self, positions: np.ndarray, change: Change = 0) -> np.ndarray:
        """Scores (images, classes) of training images, each by the rule that was trained without it."""
        validation, nearest = self._validation, self._settings.rule == "nearest"
        rules = [] if nearest else self._trainer.folds(validation)[0]
        images = validation.images(positions, change)
        scores = score(
            self._journal.runner, self._journal.store, self._member, validation.classes, images, rules
        )[0]
        return scores[np.arange(len(positions)), 0 if nearest else validation.folds[positions]]

    def member(self) -> Member:
        if self._settings.rule == "nearest":
            return self._member
        trained = self._trainer.train(self._validation)
        return {**self._member, "linear": trained.rule, **trained.facts}  # type: ignore[typeddict-item]
