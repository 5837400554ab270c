"""Which sample of an image is to be explained: the image, a box in it, or the tile that decided most."""

from dataclasses import replace
from typing import Any

import numpy as np

from dpatch.data.regions import UsersImage, checked_box
from dpatch.data.sources import Source
from dpatch.data.tiles import Tiles
from dpatch.errors import require_readable
from dpatch.images.tables.boxes import Box
from dpatch.model.model import Model
from dpatch.model.scale import samples_for
from dpatch.runtime.job import Job
from dpatch.verbs.score_tiles import ScoredWhole, score_wholes


def decisive_row(scored: ScoredWhole) -> int:
    """The strangest tile, or the surest of the class that the whole image gets."""
    scores = np.nan_to_num(scored.scores)
    return scored.rows.start + int(scores[:, scores.sum(axis=0).argmax()].argmax())


def to_explain(job: Job, model: Model, source: Source, box: Any = None) -> tuple[Source, list[int]]:
    """The samples, and a row of them for each image. A `box` is looked at as tiles, at the model's scale."""
    if box is not None:
        sizes = (UsersImage.whole(source, row, model.preparation).size for row in range(len(source)))
        source = replace(source, regions=[Box(checked_box(box, size)) for size in sizes])
    if not isinstance(samples := samples_for(job, model, source), Tiles):
        return samples, list(range(len(samples)))
    require_readable(samples.failures)
    if len(samples) == len(samples.wholes):
        return samples, list(range(len(samples)))
    return samples, list(map(decisive_row, score_wholes(job, model, samples)))
