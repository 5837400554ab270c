"""Scoring the tiles of large images, and gathering them again for each image."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from dpatch.data.batches import UsersImages
from dpatch.data.groups import whole_digests
from dpatch.data.tiles import Tiles
from dpatch.heads.base import Evidence
from dpatch.heads.scoring import score
from dpatch.model.model import Model
from dpatch.rules.mosaic import Mosaic, cell_scores
from dpatch.runtime.job import Job
from dpatch.store.files import Store, digest
from dpatch.store.segments import Segment, write_segment

# A map's cells along a tile. A classifier's are blurred until each rests on about as many pixels as a tile has.
_CLASS_CELLS, _BLUR, _DETECTOR_CELLS = 4, 1.0, 32

# Tiles for each thread, whose scores are saved together.
_STEP = 1024


class ScoredWhole(NamedTuple):
    """One of `Tiles.wholes`."""

    number: int
    rows: slice  # its tiles
    scores: (
        np.ndarray
    )  # (tiles, classes): a classifier's probabilities, or a detector's one score; NaN if unreadable
    errors: list[str]
    digest: int  # of all its tiles
    map: np.ndarray | None  # (rows, columns, classes), over the whole image; NaN where no tile lies

    @property
    def error(self) -> str:
        """Part of an image cannot decide for all of it."""
        return next(filter(None, self.errors), "")

    def pooled(self, model: Model) -> np.ndarray:
        """(classes,): the mean probabilities, or the highest score."""
        return self.scores.max(axis=0) if model.detects else self.scores.mean(axis=0)


def _on_cells(evidence: Evidence, fine: bool) -> tuple[np.ndarray, np.ndarray]:
    """The samples' scores (n, classes), and those of their cells (n, cells, cells, classes), if `fine`."""
    totals, patches = evidence.scores(), evidence.patches
    if not fine:
        return totals, np.zeros((len(totals), 0, 0, totals.shape[1]))
    if evidence.strangeness:
        unknown = np.zeros((_DETECTOR_CELLS,) * 2)
        return totals, np.stack(
            [one.map(*unknown.shape) if one else unknown for one in evidence.strangeness]
        )[..., None]
    shares = evidence.shares() if evidence.shares else np.zeros((len(patches.boxes), totals.shape[1]))
    cells = [
        cell_scores(shares[span], patches.boxes[span], patches.scales[span], total, _CLASS_CELLS)
        for span, total in zip(patches.spans(), totals, strict=True)
    ]
    return totals, np.stack(cells)


def _step(
    job: Job, model: Model, tiles: Tiles, rows: range, fine: bool
) -> tuple[dict[str, np.ndarray], list[str]]:
    images = UsersImages(tiles, model.preparation, rows.start, rows.stop)
    totals, cells, errors, digests = [], [], list[str](), list[int]()
    for part in score(job, model.members, images, partial(_on_cells, fine=fine), placed=fine):
        whole, parted = zip(*part.scores, strict=True)
        totals.append(whole[0] if model.detects else model.probabilities(model.combined(whole)))
        flat = model.combined([one.reshape(-1, one.shape[3]) for one in parted])
        cells.append(flat.reshape(*parted[0].shape[:3], flat.shape[1]).astype(np.float32))
        errors += part.errors
        digests += part.digests
    arrays = {"scores": np.concatenate(totals), "digests": np.array(digests)}
    arrays["scores"][[bool(error) for error in errors]] = np.nan
    return arrays | ({"cells": np.concatenate(cells)} if fine else {}), errors


def _steps(
    job: Job, model: Model, tiles: Tiles, fine: bool, unfinished: Store | None
) -> Iterator[tuple[dict[str, np.ndarray], list[str]]]:
    size = _STEP * job.runner.threads
    key = digest(model.manifest.key, model.manifest.generation, dict(model.overrides), tiles.key, fine)
    for start in range(0, len(tiles), size):
        if len(tiles) > size:
            job.runner.progress("score-tiles", start, len(tiles))
        step = partial(_step, job, model, tiles, range(start, min(start + size, len(tiles))), fine)
        if unfinished is None or len(tiles) <= size:
            yield step()
            continue

        def saved(step: partial = step, store: Store = unfinished) -> object:
            arrays, errors = step()
            return write_segment(store, "scores", arrays, {"errors": errors})

        segment = Segment(
            unfinished, job.within(unfinished).journal.once("score-tiles", digest(key, start, size), saved)
        )
        yield segment.load(), segment.notes["errors"]


def score_wholes(
    job: Job, model: Model, tiles: Tiles, fine: bool = False, unfinished: Store | None = None
) -> Iterator[ScoredWhole]:
    """With maps, if `fine`. The same call resumes from what it left in the folder `unfinished`."""
    job.runner.reach([model.store.url, *tiles.places()])
    steps = _steps(job, model, tiles, fine, unfinished)
    each = ((arrays, error, row) for arrays, errors in steps for row, error in enumerate(errors))
    for number, rows in enumerate(tiles.spans()):
        scores, errors, digests, mosaic = [], [], [], None
        for box, (arrays, error, row) in zip(tiles.boxes[rows], each, strict=False):
            scores.append(arrays["scores"][row])
            errors.append(error)
            digests.append(int(arrays["digests"][row]))
            if fine:
                cells = arrays["cells"][row]
                mosaic = mosaic or Mosaic(
                    tiles.wholes[number].size, box[2:].max() / len(cells), cells.shape[2], model.detects
                )
                if not error:
                    mosaic.add(box, cells)
        digest_of_all = int(whole_digests(tiles.paths[rows], np.array(digests))[0])
        blur, finish = (0.0, np.asarray) if model.detects else (_BLUR, model.probabilities)
        found = mosaic.joined(blur, finish) if mosaic else None
        yield ScoredWhole(number, rows, np.stack(scores), errors, digest_of_all, found)
