"""Explaining a detector's answer: each strange region, beside the nearest good one."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from dpatch.data.image_shards import as_image
from dpatch.data.regions import UsersImage, as_bytes, entries_of, region_of
from dpatch.data.sources import Source
from dpatch.features.boxes import apart, origin_of
from dpatch.features.planes import COPIES, turned
from dpatch.features.points import patch_places
from dpatch.heads.scoring import Member
from dpatch.model.model import Model
from dpatch.model.scale import check_sizes
from dpatch.results import Finding, Inspection, Region
from dpatch.rules.novelty import Strangeness
from dpatch.runtime.job import Job

_MOST_FINDINGS, _OF_A_NORMAL_IMAGE = 6, 2


class _Looked(NamedTuple):
    strangeness: Strangeness
    boxes: np.ndarray  # of its patches
    matches: np.ndarray  # the ids of their nearest good ones


def _look(image: np.ndarray, member: Member) -> _Looked:
    evidence = member.head.evidence(patches := member.descriptor.describe(image))
    (strangeness,), local = evidence.strangeness, patches.scales == 0
    assert strangeness and evidence.matches
    return _Looked(strangeness, patches.boxes[local], evidence.matches.ids[local, 0])


def _match(model: Model, patch: np.ndarray) -> tuple[Region, Region]:
    """The good patch with this id: in its image, and in the copy that holds it."""
    place, descriptor = patch_places(patch), model.members[0].descriptor
    entry, copy = next(entries_of(model.images, place[:1])), COPIES[descriptor.settings.augment][place[1]]
    view = turned(image := as_image(entry.picture), copy)
    box = descriptor.boxes(place[None, 2:], view.shape)[0]
    match = region_of(entry, model.manifest.classes, origin_of(box, copy, image.shape))
    return match, replace(match, size=view.shape[:2], picture=as_bytes(view), window=None).at(box)


def _inspection(model: Model, image: Region, looked: _Looked) -> Inspection:
    (strangeness, boxes, matches), good = looked, model.good_scores
    score, threshold, values = (
        strangeness.score,
        good.threshold(model.false_alarms),
        strangeness.values.ravel(),
    )
    if score > threshold:
        regions = strangeness.regions(threshold)[:_MOST_FINDINGS]
    else:
        regions = [(boxes[peak], peak) for peak in apart(boxes, np.argsort(-values), _OF_A_NORMAL_IMAGE)]
    findings = [
        Finding(
            image.at(box),
            float(values[peak]),
            image.at(boxes[peak]),
            *(_match(model, matches[peak]) if model.manifest.images else (None, None)),
        )
        for box, peak in regions
    ]
    p_value = float(good.p_values(np.array([score]))[0])
    return Inspection(image, score, p_value, threshold, strangeness.map(*image.picture.shape[:2]), findings)


def inspect(job: Job, model: Model, source: Source, rows: Sequence[int] = (0,)) -> list[Inspection]:
    """For a few `rows` of the source."""
    model.require_detector()
    job.runner.reach([model.store.url])
    shown, tasks = [], []
    for row in rows:
        image = UsersImage.of(source, row, model.preparation)
        shown.append(image.region())
        check_sizes(model, [image.path], [(0, 0) if image.tile else image.size])
        tasks.append(partial(_look, model.preparation(image.picture)))
    looked = job.runner.map("weigh-patches", tasks, model.members[0])
    return [_inspection(model, *pair) for pair in zip(shown, looked, strict=True)]
