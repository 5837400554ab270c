"""Explaining a decision: the members' evidence, and the patches and training images behind the strongest."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from dpatch.data.regions import UsersImage, entries_of, region_of
from dpatch.data.sources import Source
from dpatch.errors import InputError
from dpatch.features.boxes import apart, unturned
from dpatch.features.planes import COPIES, turned
from dpatch.features.points import patch_places
from dpatch.heads.scoring import Member
from dpatch.kernels.shortlist import Neighbours
from dpatch.model.model import Model
from dpatch.model.scale import check_sizes
from dpatch.results import Explanation, Region, Witness
from dpatch.runtime.job import Job

# For each side: patches with their matches, or patches alone.
_MATCHED, _MARKED = 3, 6

# A bias below this share of the scores is none.
_ROUNDING = 1e-10


class _Terms(NamedTuple):
    """One member's `Evidence` on one image, as arrays with a column for every class number."""

    boxes: np.ndarray
    shares: np.ndarray
    bias: np.ndarray
    whole: np.ndarray  # what is due to no patch
    scores: np.ndarray
    matches: Neighbours | None
    similar: np.ndarray | None


def _terms(number: int, image: np.ndarray, members: Sequence[Member]) -> _Terms:
    member = members[number]
    evidence = member.head.evidence(member.descriptor.describe(image))
    scores, zeros = evidence.scores()[0], np.zeros(member.head.classes)
    shares = evidence.shares() if evidence.shares else np.zeros((0, len(zeros)))
    rest = scores - shares.sum(axis=0)
    return _Terms(
        evidence.patches.boxes[: len(shares)],
        shares,
        np.where(np.abs(rest) > _ROUNDING * np.abs(scores).max(), rest, 0) if evidence.shares else zeros,
        zeros if evidence.shares else scores,
        scores,
        evidence.matches,
        evidence.similar() if evidence.similar else None,
    )


def _match(model: Model, member: Member, patch: np.ndarray) -> tuple[Region, int]:
    """The training patch with this id, and the copy that it is in."""
    place = patch_places(patch)
    entry, copy = (
        next(entries_of(model.images, place[:1])),
        COPIES[member.descriptor.settings.augment][place[1]],
    )
    box = member.descriptor.boxes(place[None, 2:], turned(entry.picture.values, copy).shape)[0]
    return region_of(entry, model.manifest.classes, unturned(box, copy)), copy


def _witnesses(
    model: Model, member: Member, terms: _Terms, image: Region, ours: int, theirs: int
) -> Iterator[Witness]:
    """The patches that speak most for the class number `ours` against `theirs`."""
    leads = member.weight * (terms.shares[:, ours] - terms.shares[:, theirs])
    ties, found = np.zeros(len(leads)), terms.matches
    if found is not None:
        # Of equal votes, that with the closest match comes first.
        places = np.arange(len(leads)), (found.labels == ours).argmax(axis=1)
        ties, ids = found.distances[places], found.ids[places]
    order, label = np.lexsort((ties, -leads)), model.manifest.classes[ours]
    # A patch that is the whole image points at nothing.
    order = order[(terms.boxes[order, 2:] != 1).any(axis=1) | (len(order) == 1)]
    for row in apart(terms.boxes, order[leads[order] > 0], _MARKED if found is None else _MATCHED):
        patch = image.at(terms.boxes[row])
        match, copy = _match(model, member, ids[row]) if found and model.manifest.images else (None, 0)
        yield Witness(label, member.head.settings.rule, float(leads[row]), patch, match, copy)


def _neighbours(model: Model, similar: np.ndarray, sides: list[int]) -> list[tuple[Region, float]]:
    rows = similar[np.isin(similar[:, 1], sides)]
    entries = entries_of(model.images, rows[:, 2].astype(int))
    regions = {entry.sample.id: region_of(entry, model.manifest.classes) for entry in entries}
    return [(regions[int(image)], float(divergence)) for divergence, _, image in rows]


def _explanation(model: Model, image: Region, terms: Sequence[_Terms], rival: int | None) -> Explanation:
    def combined(values: Sequence[np.ndarray]) -> np.ndarray:
        return model.combined([one[None] for one in values])[0]

    scores = combined([one.scores for one in terms])
    best, second = np.argsort(-scores, kind="stable")[:2].tolist()
    rival = second if rival in (None, best) else rival
    sides = [model.columns[best], model.columns[rival]]
    pairs = list(zip(model.members, terms, strict=True))
    return Explanation(
        image,
        model.classes,
        model.classes[best],
        model.classes[rival],
        model.probabilities(scores[None])[0],
        scores,
        image.placed(np.concatenate([one.boxes for one in terms])),
        np.concatenate([member.weight * one.shares[:, model.columns] for member, one in pairs]),
        bias=combined([one.bias for one in terms]),
        whole=combined([one.whole for one in terms]) - model.offsets,
        witnesses=[
            witness
            for member, one in pairs
            for side in (sides, sides[::-1])
            for witness in _witnesses(model, member, one, image, *side)
        ],
        neighbours=[
            pair
            for one in terms
            if one.similar is not None and model.manifest.images
            for pair in _neighbours(model, one.similar, sides)
        ],
    )


def explain(
    job: Job, model: Model, source: Source, rows: Sequence[int] = (0,), rivals: Sequence[Any] = (None,)
) -> list[Explanation]:
    """For a few `rows` of the source. A rival that is None, or is the predicted class, becomes the runner-up."""
    model.require_classifier()
    columns = {str(label): column for column, label in enumerate(model.classes)}
    if unknown := [rival for rival in rivals if rival is not None and str(rival) not in columns]:
        raise InputError(f"the model has no class {unknown[0]!r}; `dpatch info` lists its classes")
    job.runner.reach([model.store.url])
    shown, tasks, members = [], [], range(len(model.members))
    for row in rows:
        image = UsersImage.of(source, row, model.preparation)
        working = model.preparation(image.picture)
        shown.append(image.region())
        check_sizes(model, [image.path], [(0, 0) if image.tile else image.size])
        tasks += [partial(_terms, number, working) for number in members]
    terms = iter(job.runner.map("weigh-patches", tasks, model.members))
    return [
        _explanation(
            model, region, [next(terms) for _ in members], None if rival is None else columns[str(rival)]
        )
        for region, rival in zip(shown, rivals, strict=True)
    ]
