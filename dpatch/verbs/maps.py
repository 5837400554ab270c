"""A detector's maps, as files that the workers write."""

import io
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from dpatch.data.ingest import Preparation
from dpatch.data.regions import UsersImage, as_rgb
from dpatch.data.sources import Part, Source
from dpatch.errors import InputError, require_readable
from dpatch.features.boxes import in_pixels
from dpatch.features.planes import scaled_shape
from dpatch.images.limits import MAX_PIXELS
from dpatch.images.locations import relative_names
from dpatch.model.model import Model
from dpatch.model.scale import samples_for
from dpatch.results import Detections
from dpatch.results.detections import verdict
from dpatch.results.regions import corners
from dpatch.rules.novelty import Strangeness
from dpatch.runtime.job import Job
from dpatch.store.files import Location, Store, as_json
from dpatch.store.manifest import is_store
from dpatch.verbs.detect import Detected, detect_in_parts

# The longer side of an overlay lies between these.
_LEAST_SIDE, _MOST_SIDE = 320, 2048

_TASK_IMAGES = 8


class _Map(NamedTuple):
    path: str
    name: str  # of its files, without their endings
    strangeness: Strangeness
    p_value: float


def _write(folder: Store, part: Part, maps: Sequence[_Map], threshold: float, prepare: Preparation) -> None:
    import tifffile

    from dpatch.report.heat import overlay

    for picture, (path, name, strangeness, p_value) in zip(
        part.pictures(prepare.settings.frames), maps, strict=True
    ):
        image, anomalous = UsersImage.decoded(path, picture, prepare), strangeness.score > threshold
        size, regions = image.size, strangeness.regions(threshold) if anomalous else []
        tifffile.imwrite(scores := io.BytesIO(), strangeness.map(*size), compression="zlib", predictor=False)
        folder.replace(f"{name}.scores.tiff", scores.getvalue())

        boxes = in_pixels(np.array([box for box, _ in regions]).reshape(-1, 4), size)
        shape = scaled_shape(*size, np.clip(max(size), _LEAST_SIDE, _MOST_SIDE) / max(size))
        shown = as_rgb(image.scaled(shape, image.picture.values.shape[2] > 1))
        drawn = overlay(shown, strangeness.map(*shape), threshold, corners(boxes, size, shape))
        folder.replace(f"{name}.overlay.png", drawn)

        listed = [
            {
                "x": x,
                "y": y,
                "width": right - x,
                "height": bottom - y,
                "score": float(strangeness.values.flat[peak]),
            }
            for (x, y, right, bottom), (_, peak) in zip(
                corners(boxes, size, size).tolist(), regions, strict=True
            )
        ]
        facts = {
            "path": path,
            "predicted": verdict(anomalous),
            "score": strangeness.score,
            "p_value": p_value,
        }
        folder.replace(f"{name}.regions.json", as_json(facts | {"threshold": threshold, "regions": listed}))


def folder_for_pictures(location: Location, source: Source, model: Model | None = None) -> Store:
    folder, root = Store.at(location), source.root
    if (
        folder.system.isfile(folder.url)
        or is_store(folder)
        or (model and f"{folder}/".startswith(f"{model.store}/"))
    ):
        raise InputError(f"{folder} is a file or a model; give another folder")
    if root and f"{folder}/".startswith(root + "/") and Store(root).system.isdir(root):
        raise InputError(f"pictures in {folder} would be taken for images; give a folder outside {root}")
    return folder


@dataclass(frozen=True)
class MapFolder:
    """Its files lie as the images do, below the folder that holds all of those."""

    folder: Store
    source: Source

    @cached_property
    def names(self) -> list[str]:
        return relative_names(self.source.paths)

    def write(self, job: Job, model: Model, part: Detected) -> None:
        job.runner.reach([self.folder.url], writable=True)
        found = part.detections
        maps = {
            row: _Map(path, self.names[row], lattice, p_value)
            for row, (path, lattice, p_value) in enumerate(
                zip(found.paths, part.strangeness, found.p_values.tolist(), strict=True), part.first
            )
            if isinstance(lattice, Strangeness)
        }
        rows = np.array(list(maps), np.int64)
        tasks = [
            partial(_write, self.folder, self.source.part(some), [maps[row] for row in some], found.threshold)
            for some in (rows[start : start + _TASK_IMAGES] for start in range(0, len(rows), _TASK_IMAGES))
        ]
        job.runner.map("draw-maps", tasks, model.preparation, quiet=True)


def detect_and_map(
    job: Job, model: Model, source: Source, first: int = 0, maps: MapFolder | None = None
) -> Iterator[Detections]:
    """A part's maps are written before it is given."""
    for part in detect_in_parts(job, model, source, first):
        if maps:
            maps.write(job, model, part)
        yield part.detections


def _within_reason(size: tuple[int, int]) -> tuple[int, int]:
    step = math.ceil((size[0] * size[1] / MAX_PIXELS) ** 0.5)
    return max(size[0] // step, 1), max(size[1] // step, 1)


def score_maps(job: Job, model: Model, source: Source) -> list[np.ndarray]:
    """Each image's scores, at its own size, or at a whole fraction of that of a huge one."""
    maps = []
    for part in detect_in_parts(job, model, samples_for(job, model, source)):
        require_readable(part.detections.failures)
        maps += [
            one.map(*_within_reason(size))
            for one, size in zip(part.strangeness, part.about.sizes, strict=True)
            if one
        ]
    return maps
