"""Which tiles of large images are kept, as a table and as pictures."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from dpatch.data.ingest import Preparation
from dpatch.data.sources import Source
from dpatch.data.tiles import Tiles
from dpatch.data.tiling import USUAL_TILE
from dpatch.data.wholes import Whole
from dpatch.images.locations import relative_names
from dpatch.model.training import training_samples
from dpatch.results.regions import corners
from dpatch.runtime.job import Job
from dpatch.settings import Settings
from dpatch.store.files import Location, Store
from dpatch.verbs.maps import folder_for_pictures
from dpatch.verbs.slide_maps import overview


def _draw_kept(folder: Store, name: str, whole: Whole, boxes: np.ndarray, settings: Settings) -> None:
    from dpatch.report.slide_maps import overview_figure, veiled

    image = overview(whole, Preparation(settings, {}))
    kept, lines = np.zeros((2, *image.shape[:2]), np.bool_)
    for left, top, right, bottom in corners(boxes, whole.size, image.shape).tolist():
        kept[top:bottom, left:right] = True
        lines[top, left:right] = lines[top:bottom, left] = right - left >= 8
    picture = veiled(np.where(lines[:, :, None], 0.5 * image, image), kept)
    about = f"Tiles: {len(boxes):,}, of {boxes[0, 2]} × {boxes[0, 3]} pixels. Striped parts are skipped."
    folder.replace(f"{name}.tiles.png", overview_figure("Tiles", about, [picture], whole.size).encoded())


def _draw_tiles(job: Job, tiles: Tiles, folder: Store, settings: Settings) -> None:
    """A picture for each image, with the tiles of all its regions."""
    job.runner.reach([folder.url], writable=True)
    wholes, boxes = {whole.path: whole for whole in tiles.wholes}, dict[str, list[np.ndarray]]()
    for whole, span in zip(tiles.wholes, tiles.spans(), strict=True):
        boxes.setdefault(whole.path, []).append(tiles.boxes[span])
    tasks = [
        partial(_draw_kept, folder, name, wholes[path], np.concatenate(boxes[path]), settings)
        for path, name in zip(wholes, relative_names(list(wholes)), strict=True)
    ]
    job.runner.map("draw-tiles", tasks)


def list_tiles(
    job: Job, source: Source, folder: Location, options: Mapping[str, Any]
) -> tuple[list[tuple[Any, ...]], list[tuple[str, str]]]:
    """The rows of a table, with its header, and the images that gave no tile. The pictures go into the folder."""
    target = folder_for_pictures(folder, source)
    if not isinstance(tiles := training_samples(job, source, options), Tiles):
        tiles = training_samples(job, source, {**options, "tile": USUAL_TILE})
    assert isinstance(tiles, Tiles)
    _draw_tiles(job, tiles, target, Settings.of(options))
    rows = zip(tiles.paths, tiles.labels or [""] * len(tiles), *tiles.boxes.T.tolist(), strict=True)
    return [("path", "label", "x", "y", "width", "height"), *rows], tiles.failures
