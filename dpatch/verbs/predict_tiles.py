"""Predictions for tiles as rows of a table, each with the decision for its whole image."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from dpatch.data.tiles import Tiles
from dpatch.model.model import Model
from dpatch.report.text import DETECTION_COLUMNS, prediction_columns, prediction_rows
from dpatch.results import Detections, Predictions
from dpatch.runtime.job import Job
from dpatch.store.files import Store
from dpatch.verbs.detect import detections_of
from dpatch.verbs.maps import MapFolder
from dpatch.verbs.score_tiles import score_wholes
from dpatch.verbs.slide_maps import write_map

_PLACE = ("x", "y", "width", "height")


def _answer_columns(model: Model, all_classes: bool = False) -> Sequence[str]:
    return DETECTION_COLUMNS if model.detects else prediction_columns(model.classes, all_classes)


def tile_columns(model: Model, all_classes: bool) -> list[str]:
    whole = [f"slide_{name}" for name in _answer_columns(model)[1:-1]]
    return [*_answer_columns(model, all_classes), *_PLACE, *whole * model.judges_wholes]


def _answers(
    model: Model, paths: list[str], scores: np.ndarray, errors: list[str], whole: bool = False
) -> Predictions | Detections:
    if model.detects:
        return detections_of(model, paths, scores[:, 0], errors, whole)
    return Predictions(paths, model.classes, scores, errors)


def tile_rows(
    job: Job, model: Model, tiles: Tiles, all_classes: bool, maps: MapFolder | None, unfinished: Store | None
) -> Iterator[tuple[list[Sequence[Any]], list[tuple[str, str]]]]:
    """For each image: its rows, and its failures. Its map is written first."""
    for scored in score_wholes(job, model, tiles, maps is not None, unfinished):
        whole = tiles.wholes[scored.number]
        if maps and scored.map is not None:
            write_map(job, model, maps.folder, maps.names[scored.number], whole, scored.map)
        each = _answers(model, tiles.paths[scored.rows], scored.scores, scored.errors)
        (decision,) = prediction_rows(
            _answers(model, [whole.path], scored.pooled(model)[None], [scored.error], True)
        )
        of_whole = decision[1:-1] if model.judges_wholes else ()
        pairs = zip(prediction_rows(each, all_classes), tiles.boxes[scored.rows].tolist(), strict=True)
        yield (
            [(*row, *box, *of_whole) for row, box in pairs],
            list(dict.fromkeys(each.failures)),
        )
    columns = tile_columns(model, all_classes)
    rows = [{"path": path, "error": cause} for path, cause in tiles.failures]
    yield [[row.get(name, "") for name in columns] for row in rows], tiles.failures
