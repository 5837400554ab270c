"""Explaining a decision: the members' terms, and the patches and training images behind the largest."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from dpatch.data.image_shards import Collection
from dpatch.data.regions import UsersImage, entries_of, region_of
from dpatch.data.sources import Source
from dpatch.errors import InputError, StoreError
from dpatch.features.boxes import apart, in_pixels, relative_boxes, unturned
from dpatch.features.planes import turned
from dpatch.features.points import patch_places
from dpatch.heads.terms import Terms, terms_of
from dpatch.model.model import Member, Model
from dpatch.results import Explanation, Region, Witness
from dpatch.runtime.runner import Runner
from dpatch.settings import Settings

# For each side: patches with their matches, or patches alone.
_MATCHED, _MARKED = 3, 6


def _match(model: Model, member: Member, held: Collection, patch: np.ndarray) -> tuple[Region, int]:
    """The training patch with this id, and the copy that it is in."""
    place = patch_places(patch)
    entry, copy = next(entries_of(held, place[:1])), int(place[1])
    shape = turned(entry.picture.values, copy).shape
    box = relative_boxes(place[None, 2:], shape, Settings.of(member["settings"]))[0]
    return region_of(entry, model.record["classes"], unturned(box, copy)), copy


def _witnesses(
    model: Model, member: Member, held: Collection | None, terms: Terms, image: Region, ours: int, theirs: int
) -> Iterator[Witness]:
    """The patches that speak most for the class number `ours` against `theirs`."""
    leads = member.get("gain", 1.0) * (terms.shares[:, ours] - terms.shares[:, theirs])
    ties, found = np.zeros(len(leads)), terms.matches
    if found is not None:
        # Of equal votes, that with the closest match comes first.
        own = np.arange(len(leads)), (found.labels == ours).argmax(axis=1)
        ties, ids = found.distances[own], found.ids[own]
    order = np.lexsort((ties, -leads))
    for row in apart(terms.boxes, order[leads[order] > 0], _MARKED if found is None else _MATCHED):
        patch = replace(image, box=tuple(in_pixels(terms.boxes[row], image.size).tolist()))
        match, copy = (None, 0) if found is None or held is None else _match(model, member, held, ids[row])
        yield Witness(
            model.record["classes"][ours], member["settings"]["rule"], float(leads[row]), patch, match, copy
        )


def _neighbours(
    model: Model, held: Collection, found: np.ndarray, sides: list[int]
) -> list[tuple[Region, float]]:
    rows = found[np.isin(found[:, 1], sides)]
    regions = {
        entry.id: region_of(entry, model.record["classes"])
        for entry in entries_of(held, rows[:, 2].astype(int))
    }
    return [(regions[int(image)], float(divergence)) for divergence, _, image in rows]


def _explanation(
    model: Model, held: Collection | None, image: Region, terms: Sequence[Terms], rival: int | None
) -> Explanation:
    def combined(values: Sequence[np.ndarray]) -> np.ndarray:
        return model.combined([own[None] for own in values])[0]

    scores = combined([own.shares.sum(axis=0) + own.rest for own in terms])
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
        in_pixels(np.concatenate([own.boxes for own in terms]), image.size),
        np.concatenate([member.get("gain", 1.0) * own.shares[:, model.columns] for member, own in pairs]),
        bias=combined([own.rest * (own.nearest is None) for own in terms]),
        whole=combined([own.rest * (own.nearest is not None) for own in terms]),
        witnesses=[
            witness
            for member, own in pairs
            for side in (sides, sides[::-1])
            for witness in _witnesses(model, member, held, own, image, *side)
        ],
        neighbours=[
            pair
            for own in terms
            if own.nearest is not None and held is not None
            for pair in _neighbours(model, held, own.nearest, sides)
        ],
    )


def explain(
    runner: Runner,
    model: Model,
    source: Source,
    rows: Sequence[int] = (0,),
    rivals: Sequence[Any] = (None,),
    workdir: str | None = None,
) -> list[Explanation]:
    """For a few `rows` of the source. A rival that is None, or is the predicted class, becomes the runner-up."""
    if not model.members:
        raise StoreError(f"{model.store} is for search alone; make a classifier with `dpatch fit`")
    columns = {str(label): column for column, label in enumerate(model.classes)}
    if unknown := [rival for rival in rivals if rival is not None and str(rival) not in columns]:
        raise InputError(f"the model has no class {unknown[0]!r}; `dpatch info` lists its classes")
    runner.reach([model.store.url])
    shown, working = [], []
    for row in rows:
        image = UsersImage.of(source, row, model.preparation)
        shown.append(image.region())
        working.append(model.preparation(image.picture))
    terms = zip(*(terms_of(runner, model, member, working, workdir) for member in model.members), strict=True)
    held = model.collection() if model.record["images"] else None
    return [
        _explanation(model, held, region, own, None if rival is None else columns[str(rival)])
        for region, own, rival in zip(shown, terms, rivals, strict=True)
    ]
