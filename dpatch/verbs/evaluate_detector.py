"""Measuring a detector on good and defective images, and on the masks of their defects."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from dpatch.data.good import defective
from dpatch.data.masks import find_masks, read_mask, usual_masks
from dpatch.data.sources import Source
from dpatch.data.tiles import Tiles
from dpatch.model.model import Model
from dpatch.model.scale import samples_for
from dpatch.results import DetectorEvaluation
from dpatch.results.detections import PixelCounts
from dpatch.rules.novelty import Strangeness
from dpatch.runtime.job import Job
from dpatch.verbs.detect import Stitched, detect_in_parts, joined
from dpatch.verbs.evaluate import overlap_with_training
from dpatch.verbs.inspect import inspect
from dpatch.verbs.output import Output

_BINS, _TASK_IMAGES = 2**14, 32
_MISSES, _FALSE_ALARMS = 6, 3


def pixel_counts(scores: np.ndarray, mask: np.ndarray, usual: float) -> PixelCounts:
    """The bins are finest around the `usual` score."""
    from scipy import ndimage

    bins = np.minimum((scores / (scores + np.float32(usual + 1e-30)) * _BINS).astype(np.int64), _BINS - 1)
    defects = ndimage.label(mask, np.ones((3, 3)))[0][mask]
    return PixelCounts(
        np.bincount(bins[~mask], minlength=_BINS),
        np.bincount(bins[mask], minlength=_BINS),
        np.bincount(bins[mask], 1 / np.bincount(defects)[defects], _BINS),
    )


def _count(
    images: Sequence[tuple[Strangeness | Stitched, tuple[int, int], str | None]], usual: float
) -> PixelCounts:
    first, *rest = (
        pixel_counts(one.map(*size), read_mask(mask, size) if mask else np.zeros(size, np.bool_), usual)
        for one, size, mask in images
    )
    return sum(rest, first)


def evaluate_detector(
    job: Job,
    model: Model,
    source: Source,
    positive: object = None,
    report: Output | None = None,
    masks: str | None = None,
) -> DetectorEvaluation:
    """Images that the model was trained on are left out of the figures."""
    model.require_detector()
    samples = samples_for(job, model, source)
    source = samples.as_wholes() if isinstance(samples, Tiles) else samples
    labels = list(map(str, source.labels or ()))
    is_defect = np.pad(defective(labels, model.classes[0], positive), (0, len(source.failures)))
    mask_of = {}
    if masks := masks or usual_masks(source):
        rows = np.flatnonzero(is_defect).tolist()
        mask_of = dict(zip(rows, find_masks(masks, [source.paths[row] for row in rows]), strict=True))

    parts = list(detect_in_parts(job, model, samples))
    detections, good = joined([part.detections for part in parts]), model.whole_scores
    digests = np.array([digest for part in parts for digest in part.about.digests])
    names = [name for part in parts for name in part.about.groups]
    groups, trained_on, shared = overlap_with_training(model, source, detections.errors, digests, names)
    lattices = [pair for part in parts for pair in zip(part.strangeness, part.about.sizes, strict=True)]
    mapped = [
        (one, size, mask_of.get(row))
        for row, (one, size) in enumerate(lattices)
        if one and not trained_on[row]
    ]
    pixels = None
    if masks and mapped:
        tasks = [
            partial(_count, mapped[start : start + _TASK_IMAGES], detections.threshold)
            for start in range(0, len(mapped), _TASK_IMAGES)
        ]
        pixels = job.runner.reduce("compare-masks", tasks)
    labels += [""] * len(source.failures)
    promised, trained_scores = (
        good.rate(model.false_alarms),
        good.scores[good.weights > 0] if good.groups > 1 else np.zeros(0),
    )
    evaluation = DetectorEvaluation(
        detections, labels, is_defect, groups, trained_on, shared, promised, trained_scores, pixels
    )
    if report:
        from dpatch.report.pages import detector_page

        worst = evaluation.worst(True, _MISSES) + evaluation.worst(False, _FALSE_ALARMS)
        rows = [one.peak if isinstance(one := lattices[row][0], Stitched) else row for row in worst]
        mistakes = list(zip([labels[row] for row in worst], inspect(job, model, samples, rows), strict=True))
        report.write(detector_page(model.store.url, evaluation, mistakes))
    return evaluation
