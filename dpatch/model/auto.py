"""The preset `auto`: a few recipes, and the choice between them on held-out training images."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from dpatch.data.batches import Change
from dpatch.data.folds import even_sample
from dpatch.errors import InputError
from dpatch.features.planes import COPIES
from dpatch.heads import head_type
from dpatch.model.calibration import Trainee, mixed
from dpatch.model.plan import patches_per_image
from dpatch.model.training import Training
from dpatch.rules.calibration import HeldOut
from dpatch.runtime.job import Job
from dpatch.settings import STAGE, Settings
from dpatch.store.records import Record

# Recipes are compared on about so many patches, and at most so many images, unless a class then has too few.
_SAMPLE_PATCHES, _SAMPLE_IMAGES, _SAMPLE_PER_CLASS = 3_000_000, 3000, 20

# `auto` adds neither voting nor copies of its own accord past these numbers of training patches.
_MOST_VOTING_PATCHES, _MOST_HISTOGRAM_PATCHES = 4_000_000, 20_000_000

# Something dearer must lower the loss to this share of what it was.
_WORTH_IT = 0.96

# A partner doubles the time to predict. Past this many patches in an image, it must earn more.
_SLOW_PATCHES, _WORTH_SLOWNESS = 5000, 0.75

_FEW = 80  # images per class
_NO_ERROR = 0.01
_SHARES = (0.25, 0.5, 0.75, 0.9)


class _Choice(Record, frozen=True):
    settings: dict[str, Any]
    reasons: list[str]


def _votes(settings: Settings) -> bool:
    return head_type(settings.rule).votes


@dataclass
class _Candidate:
    name: str
    settings: Settings
    trainee: Trainee
    patches: float  # of the whole collection, without copies


class _Judge:
    """Scores candidates on the same held-out images."""

    def __init__(self, candidates: list[_Candidate]) -> None:
        patches = candidates[0].trainee.patches
        self.positions = patches.folds.sample(min(candidate.trainee.budget for candidate in candidates))
        self._known: dict[tuple[str, Change], HeldOut] = {}
        # Few images show little of what will come, so relit and covered copies count the more, the fewer.
        # Where all recipes get the clean ones right, only the copies can tell them apart.
        per_class = len(patches.images) / patches.classes
        tied = all(self.scored(candidate).error() <= _NO_ERROR for candidate in candidates)
        self.disturbed_share = 0.0 if per_class > _FEW else 0.8 if tied else 0.5 / (1 + per_class / 20)

    def scored(self, candidate: _Candidate, change: Change = 0) -> HeldOut:
        if (candidate.name, change) not in self._known:
            self._known[candidate.name, change] = candidate.trainee.held_out(self.positions, change)
        return self._known[candidate.name, change]

    def mixture(self, shares: list[tuple[_Candidate, float]], change: Change) -> HeldOut:
        gains = [share * self.scored(candidate).calibration.gain for candidate, share in shares]
        return mixed([self.scored(candidate, change) for candidate, _ in shares], gains)

    def loss(self, shares: list[tuple[_Candidate, float]]) -> float:
        clean, weight = self.mixture(shares, 0).loss(), self.disturbed_share
        if not weight:
            return clean
        return (1 - weight) * clean + weight * self.mixture(shares, "disturbed").loss()

    def verdict(self, name: str, shares: list[tuple[_Candidate, float]]) -> str:
        return f"  {name}: loss {self.loss(shares):.3f}"

    def copies(self, candidate: _Candidate) -> tuple[str, str]:
        """Copies help in training if a model that never saw any already gains from scoring them too."""

        def loss(*changes: int) -> float:
            return mixed([self.scored(candidate, change) for change in changes], [1] * len(changes)).loss()

        alone, mirrored = loss(0), loss(0, 1)
        if mirrored > _WORTH_IT * alone:
            return "none", f"No copies: with mirrored ones the loss goes from {alone:.3f} to {mirrored:.3f}."
        if (turned := loss(0, 1, 2, 5)) > _WORTH_IT * mirrored:
            return "mirror", f"Mirrored copies lower the loss from {alone:.3f} to {mirrored:.3f}."
        return "rotate", f"Mirrored and turned copies lower the loss from {alone:.3f} to {turned:.3f}."


def _combined(shares: list[tuple[_Candidate, float]], augment: str | None) -> Settings:
    """The settings for one candidate or two, with as many of the copies as each can afford."""
    members = []
    for candidate, _ in shares:
        most = _MOST_VOTING_PATCHES if _votes(candidate.settings) else _MOST_HISTOGRAM_PATCHES
        affordable = [
            name
            for name, n in COPIES.items()
            if n == 1 or (augment and n <= COPIES[augment] and n * candidate.patches <= most)
        ]
        members.append(replace(candidate.settings, augment=affordable[-1]) if augment else candidate.settings)
    if len(members) == 1:
        return members[0]
    first, second = (member.stored() for member in members)
    differences = {name: value for name, value in second.items() if value != first.get(name)}
    return replace(members[0], partner=differences, partner_share=shares[1][1])


def _fits(job: Job, training: Training, settings: Settings) -> bool:
    try:
        training.plan(settings).refuse_if_too_large(job.store, job.runner)
    except InputError:
        return False
    return True


def _candidates(job: Job, training: Training) -> list[_Candidate]:
    """The recipes that the whole collection can afford, trained on a sample of it."""
    count, classes = len(training.source), len(training.classes)
    per_image = {name: patches_per_image(training.seen, recipe) for name, recipe in training.recipes.items()}
    usable = {
        name: settings
        for name, settings in training.recipes.items()
        if (_votes(training.first) or not _votes(settings) or count * per_image[name] <= _MOST_VOTING_PATCHES)
        and _fits(job, training, settings)
    }
    if not usable:
        return []
    size = int(
        max(min(_SAMPLE_PATCHES / max(per_image.values()), _SAMPLE_IMAGES), _SAMPLE_PER_CLASS * classes)
    )
    # With all images, the final fit shares these stages.
    rows = None if count <= 1.25 * size else even_sample(training.labels, size, training.first.seed)
    pool = training.ingest(job, training.first, rows).collection
    images = training.kept(pool)
    candidates = []
    for name, settings in usable.items():
        # A graph would change little here, and cost much.
        trainee = Trainee(job, images, classes, replace(settings, index="scan"), pool)
        if not trainee.patches.folds.count:
            return []
        candidates.append(_Candidate(name, settings, trainee, count * per_image[name]))
    return candidates


def _mixtures(candidates: list[_Candidate], judge: _Judge) -> Iterator[list[tuple[_Candidate, float]]]:
    """Of the best histograms with the best voting."""
    ranked = sorted(candidates, key=lambda candidate: judge.loss([(candidate, 1)]))
    histograms, voting = ([one for one in ranked if _votes(one.settings) == votes] for votes in (False, True))
    if histograms and voting:
        yield from ([(histograms[0], 1 - share), (voting[0], share)] for share in _SHARES)


def _choose(job: Job, training: Training) -> _Choice:
    if not (candidates := _candidates(job, training)):
        name = next(iter(training.recipes))
        return _Choice(training.first.stored(), [f"auto chose {name}, having nothing to compare."])
    judge = _Judge(candidates)
    reasons = [
        f"auto compared recipes on {len(judge.positions):,} held-out training images. "
        "A loss ranks them, and foretells no error:"
    ]
    reasons += [judge.verdict(candidate.name, [(candidate, 1)]) for candidate in candidates]
    best = min(([(candidate, 1.0)] for candidate in candidates), key=judge.loss)
    chosen = best[0][0].name
    if mixture := min(_mixtures(candidates, judge), key=judge.loss, default=None):
        name = " with ".join(f"{share:.0%} {candidate.name}" for candidate, share in mixture)
        reasons.append(judge.verdict(name, mixture))
        slow = sum(candidate.patches for candidate, _ in mixture) > _SLOW_PATCHES * len(training.source)
        bar = (_WORTH_SLOWNESS if slow else _WORTH_IT) * judge.loss(best)
        if judge.loss(mixture) < bar and _fits(job, training, _combined(mixture, None)):
            best, chosen = mixture, name
    settings = _combined(best, None)
    if "augment" not in training.options:
        augment, reason = judge.copies(best[0][0])
        reasons.append(reason)
        if _fits(job, training, augmented := _combined(best, augment)):
            settings = augmented
    copies = " and ".join(member.augment for member in settings.members())
    reasons.append(
        f"auto chose {chosen} (augment: {copies}). `dpatch info MODEL --settings` prints it for --config."
    )
    return _Choice(settings.stored(), reasons)


def choose(job: Job, training: Training, quiet: bool = False) -> tuple[Settings, list[str]]:
    """The best recipe for the training images, and the reasons as lines of text."""
    if not training.has_choice:
        return training.first, []
    if not quiet:
        job.runner.note(
            f"If auto picks {next(iter(training.recipes))}. {training.plan().describe(job.runner)}"
        )
    chosen = job.journal.once("choose-recipe", training.key, lambda: _choose(job, training), into=_Choice)
    for line in [] if quiet else chosen.reasons:
        job.runner.note(line)
    run = {name: value for name, value in training.options.items() if STAGE[name] == "run"}
    return Settings.of(chosen.settings | run), chosen.reasons
