"""The choice of a recipe from good images alone: by how well it tells them from copies with a synthetic defect."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from dpatch.data.batches import Change
from dpatch.data.folds import even_sample
from dpatch.data.image_shards import Collection, as_image
from dpatch.data.regions import entries_of
from dpatch.describe import new_descriptor
from dpatch.features.planes import COPIES
from dpatch.features.poses import thumbnail, unlikeness
from dpatch.heads import head_type
from dpatch.heads.scoring import held_out_scores
from dpatch.model.calibration import Trainee
from dpatch.model.training import Training
from dpatch.results.statistics import placements
from dpatch.runtime.job import Job
from dpatch.settings import Settings
from dpatch.store.files import digest

_IMAGES, _DEFECTS, _LEAST_GROUPS = 16, 32, 4

# A change must raise the AUC by this much, which is about what chance does.
_CLEARLY = 0.04

# Copies must bring the unlikeness of two images down to this share, less the slack.
_ALIKE, _SLACK = 0.8, 0.01

# Copies stop where they would make more than so many images.
_MOST_VIEWS = 1500


def _auc(job: Job, training: Training, sample: Collection, settings: Settings) -> float:
    """Each image of the sample is scored without its own group: as it is, and with defects."""
    recipe, every = replace(settings, index="exact", augment="none"), np.arange(len(sample))
    patches = Trainee(job, sample, 1, recipe, supplies=training.supplies).patches
    head = head_type(settings.rule).held_out(patches)
    draws: list[Change] = [("defect", draw) for draw in range(min(math.ceil(_DEFECTS / len(sample)), 4))]
    good, *defects = (held_out_scores(patches, head, every, change)[:, 0] for change in [0, *draws])
    return float(placements(np.concatenate(defects), good)[0].mean())


def _copies(sample: Collection, images: int) -> tuple[str, str]:
    """Only if the good images lie in such ways themselves. Elsewhere the angle may be the defect."""
    small = [thumbnail(as_image(entry.picture)) for entry in entries_of(sample, sample.ids)]
    bar = _ALIKE * unlikeness(small, COPIES["none"]) - _SLACK
    turning = unlikeness(small, COPIES["spin"]) <= bar
    if not turning and unlikeness(small, COPIES["mirror"]) > bar:
        return "none", "The images lie alike, so it adds no turned copies."
    for augment in ("spin", "turn") if turning else ("mirror",):
        if images * len(COPIES[augment]) <= _MOST_VIEWS:
            return augment, f"The images lie in several ways, so it adds copies: augment {augment}."
    return "none", "The images lie in several ways, and are enough without copies."


def _with_depths(job: Job, training: Training) -> dict[str, Settings]:
    depths = new_descriptor(job.store, training.first, training.supplies).deeper()
    if "depths" in training.options or not depths:
        return training.recipes
    return training.recipes | {"later depths": replace(training.first, depths=depths)}


def choose_for_anomalies(job: Job, training: Training) -> tuple[Settings, list[str]]:
    first, count, reasons = training.first, len(training.source), []
    rows = None if count <= _IMAGES else even_sample(training.labels, _IMAGES, first.seed)
    sample, changes = training.ingest(job, first, rows).collection, dict[str, Any]()
    if sample.groups.total < 2:
        return first, ["auto chose the usual recipe, having nothing to compare."]
    recipes = _with_depths(job, training)
    if len(recipes) > 1 and sample.groups.total >= _LEAST_GROUPS:
        aucs = {
            name: job.journal.once(
                "try-recipe",
                digest(sample.key, settings.stored()),
                partial(_auc, job, training, sample, settings),
            )
            for name, settings in recipes.items()
        }
        reasons += [
            f"auto tried recipes on {len(sample)} images. Their AUC on synthetic defects foretells no real one:",
            *(f"  {name}: {auc:.3f}" for name, auc in aucs.items()),
        ]
        bar, taken = next(iter(aucs.values())), []
        for name, settings in sorted(recipes.items(), key=lambda other: -aucs[other[0]]):
            own = {field: value for field, value in vars(settings).items() if value != getattr(first, field)}
            if aucs[name] >= bar + _CLEARLY and changes.keys().isdisjoint(own):
                changes |= own
                taken.append(name)
        reasons.append(f"auto chose {' and '.join(taken) or 'the usual recipe'}.")
    if training.may_turn:
        changes["augment"], reason = _copies(sample, count)
        reasons.append(reason)
    return replace(first, **changes), reasons
