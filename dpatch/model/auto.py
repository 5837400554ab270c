"""The preset `auto`: a few recipes, and the choice between them on held-out training images."""

import itertools
from dataclasses import replace
from functools import cached_property
from typing import Any

from dpatch.data.folds import even_sample
from dpatch.data.image_shards import Collection
from dpatch.describe import new_descriptor
from dpatch.errors import InputError
from dpatch.features.planes import COPIES
from dpatch.heads import head_type
from dpatch.model.anomaly_auto import choose_for_anomalies
from dpatch.model.calibration import Trainee
from dpatch.model.judge import NO_ERROR, WORTH_IT, Candidate, Judge, Mixture, is_hopeless
from dpatch.model.plan import patches_per_image
from dpatch.model.presets import with_views
from dpatch.model.training import Training
from dpatch.runtime.job import Job
from dpatch.settings import STAGE, Settings
from dpatch.store.records import Record

# Recipes are compared on about so many patches, and at most so many images, unless a class then has too few.
_SAMPLE_PATCHES, _SAMPLE_IMAGES, _SAMPLE_PER_CLASS = 8_000_000, 3000, 20

# `auto` adds neither voting nor copies of its own accord past these numbers of training patches.
_MOST_VOTING_PATCHES, _MOST_HISTOGRAM_PATCHES = 4_000_000, 20_000_000

# Turned views are not tried if mirrored ones raise the loss by this factor or, unless the images are hard, at all.
_HARMFUL = 1.1

# Where nearly all images are right as they are, views must lower the loss to this share.
_CLEARLY = 0.9

_SHARES = (0.1, 0.25, 0.5, 0.75, 0.9)

# The last of the reasons, if pixels get more than this share of the held-out images wrong.
_HARD = 0.05
NETWORK_HINT = (
    "These images are hard to tell by their pixels. Try --network dinov2-small, which downloads 88 MB."
)


class _Choice(Record, frozen=True):
    settings: dict[str, Any]
    reasons: list[str]


def _votes(settings: Settings) -> bool:
    return head_type(settings.rule).votes


def _is_network(settings: Settings) -> bool:
    return settings.descriptor == "network"


def _takes_copies(settings: Settings) -> bool:
    """The others pool views instead."""
    return settings.rule != "fisher" and not _is_network(settings)


def _combined(shares: Mixture, augment: str | None) -> Settings:
    """The settings for one candidate or two, with as many of the copies as each can afford."""
    members = []
    for candidate, _ in shares:
        most: float = (
            _MOST_VOTING_PATCHES if _votes(settings := candidate.settings) else _MOST_HISTOGRAM_PATCHES
        )
        if augment and _takes_copies(settings):
            most = min(most / candidate.patches, len(COPIES[augment]))
            within = [name for name in ("mirror", "rotate") if len(COPIES[name]) <= most]
            settings = replace(settings, augment=["none", *within][-1])
        members.append(settings)
    if len(members) == 1:
        return members[0]
    first, second = (member.stored() for member in members)
    # A partner inherits what it does not name.
    second = ({"prior_variance": 0.0} if "prior_variance" in first else {}) | second
    differences = {name: value for name, value in second.items() if value != first.get(name)}
    return replace(members[0], partner=differences, partner_share=shares[1][1])


def _name(shares: Mixture) -> str:
    return " with ".join(f"{share:.0%} " * (share < 1) + candidate.name for candidate, share in shares)


class _Trials:
    """Trains the recipes that the whole collection can afford, on a sample of it."""

    def __init__(self, job: Job, training: Training) -> None:
        self.job, self.training, self.reasons = job, training, list[str]()
        self._patches = {
            name: patches_per_image(training.seen, new_descriptor(job.store, recipe, training.supplies))
            for name, recipe in training.recipes.items()
        }
        self.recipes = {
            name: settings
            for name, settings in training.recipes.items()
            if (
                _votes(training.first)
                or not _votes(settings)
                or len(training.source) * self._patches[name] <= _MOST_VOTING_PATCHES
            )
            and (_is_network(settings) or self.fits(settings))
        }

    def fits(self, settings: Settings) -> bool:
        try:
            self.training.plan(settings).refuse_if_too_large(self.job.store, self.job.runner)
        except InputError:
            return False
        return True

    @cached_property
    def _pool(self) -> Collection:
        training, count, classes = self.training, len(self.training.source), len(self.training.classes)
        size = int(
            max(
                min(_SAMPLE_PATCHES / max(self._patches.values()), _SAMPLE_IMAGES),
                _SAMPLE_PER_CLASS * classes,
            )
        )
        # With all images, the final fit shares these stages.
        rows = None if count <= 1.25 * size else even_sample(training.labels, size, training.first.seed)
        return training.ingest(self.job, training.first, rows).collection

    def candidate(self, name: str, settings: Settings) -> Candidate:
        training, pool = self.training, self._pool
        # A graph would change little here, and cost much.
        recipe = replace(settings, index="scan")
        trainee = Trainee(
            self.job, training.kept(pool), len(training.classes), recipe, pool, training.supplies
        )
        return Candidate(name, settings, trainee, len(training.source) * self._patches[name])

    def _best_views(self, first: Candidate, others: list[str]) -> Candidate:
        """Of Fisher vectors that pool ever more views."""
        judge, tried = Judge([first]), [first]
        harmful = _HARMFUL if judge.scored(first).error() > _HARD else 1
        for name in others:
            if judge.alone(tried[-1]) <= harmful * judge.alone(first):
                tried.append(self.candidate(name, self.recipes[name]))
        losses = ", ".join(f"{one.settings.views} {judge.alone(one):.3f}" for one in tried)
        self.reasons.append(f"The loss of Fisher vectors by their views: {losses}.")
        best, easy = min(tried, key=judge.alone), judge.scored(first).error() <= NO_ERROR
        return first if easy and judge.alone(best) > _CLEARLY * judge.alone(first) else best

    def finalists(self) -> list[Candidate]:
        """Empty if nothing can be held out. A network comes first, with the views that the pixels gained from."""
        pixels = [name for name, settings in self.recipes.items() if not _is_network(settings)]
        pooled = [name for name in pixels if self.recipes[name].rule == "fisher"]
        found = [self.candidate(name, self.recipes[name]) for name in pixels if name not in pooled[1:]]
        if pooled and found[0].trainee.patches.folds.count:
            found[0] = self._best_views(found[0], pooled[1:]) if pooled[1:] else found[0]
            if _votes(found[-1].settings) and is_hopeless(found[-1], found[0]):
                self.reasons.append(
                    f"On the first images, {found.pop().name} erred far more, and was dropped."
                )
        for name, settings in self.recipes.items():
            if _is_network(settings):
                if pooled[1:]:
                    views = found[0].settings.views.replace("rotate", "turn")
                    settings = viewed if self.fits(viewed := replace(settings, views=views)) else settings
                if not self.fits(settings):
                    return []
                found.insert(0, self.candidate(name, settings))
                found[0].name = with_views(name, settings.views)
        return found if found and found[0].trainee.patches.folds.count else []


def _choose(job: Job, training: Training) -> _Choice:
    if training.first.task == "anomaly":
        settings, reasons = choose_for_anomalies(job, training)
        return _Choice(settings.stored(), reasons)
    trials = _Trials(job, training)
    if not (candidates := trials.finalists()):
        name = next(iter(training.recipes))
        return _Choice(training.first.stored(), [f"auto chose {name}, having nothing to compare."])
    judge, network = Judge(candidates), _is_network(candidates[0].settings)
    reasons = [
        f"auto compared recipes on {len(judge.positions):,} held-out training images. "
        "A loss ranks them, and foretells no error:",
        *(f"  {candidate.name}: loss {judge.alone(candidate):.3f}" for candidate in candidates),
    ]
    # A network that was asked for stays in the model, if only with a small share.
    best: Mixture = [(candidates[0] if network else min(candidates, key=judge.alone), 1.0)]
    mixtures = (
        [(first, 1 - share), (second, share)]
        for first, second in itertools.combinations(candidates, 2)
        if (first is candidates[0] if network else first.settings.rule != second.settings.rule)
        for share in _SHARES
    )
    if mixture := min(mixtures, key=judge.loss, default=None):
        reasons.append(f"  {_name(mixture)}: loss {judge.loss(mixture):.3f}")
        if judge.loss(mixture) < WORTH_IT * judge.loss(best) and trials.fits(_combined(mixture, None)):
            best = mixture
    settings, lead = _combined(best, None), max(best, key=lambda pair: pair[1])[0]
    reasons += trials.reasons
    if _takes_copies(lead.settings) and training.may_turn:
        if pooling := [one.settings for one in candidates if one.settings.rule == "fisher"]:
            augment = pooling[-1].views
        else:
            augment, reason = judge.copies(lead)
            reasons.append(reason)
        if trials.fits(augmented := _combined(best, augment)):
            settings = augmented
    reasons.append(f"auto chose {_name(best)}. `dpatch info MODEL --settings` prints it for --config.")
    hard = not network and judge.mixture(best).error() > _HARD
    return _Choice(settings.stored(), reasons + [NETWORK_HINT] * hard)


def choose(job: Job, training: Training, quiet: bool = False) -> tuple[Settings, list[str]]:
    """The best recipe for the training images, and the reasons as lines of text."""
    if not training.has_choice:
        return training.first, []
    if not quiet:
        job.runner.note(
            f"If auto picks {next(iter(training.recipes))}. {training.plan().describe(job.runner)}"
        )
    chosen = job.journal.once("choose-recipe", training.key, lambda: _choose(job, training), into=_Choice)
    for line in chosen.reasons:
        if not quiet and line != NETWORK_HINT:
            job.runner.note(line)
    run = {name: value for name, value in training.options.items() if STAGE[name] == "run"}
    return Settings.of(chosen.settings | run), chosen.reasons
