"""The files for the map of a tiled image."""

from functools import partial

import numpy as np

from dpatch import images
from dpatch.data.ingest import Preparation
from dpatch.data.regions import as_rgb
from dpatch.data.sources import Source
from dpatch.data.tiles import Tiles
from dpatch.data.wholes import Whole
from dpatch.errors import InputError, require_readable
from dpatch.model.model import Model
from dpatch.model.scale import samples_for
from dpatch.report.colours import colour_at
from dpatch.results import Region, TileMap
from dpatch.rules.mosaic import bands, halved
from dpatch.runtime.job import Job
from dpatch.store.files import Store, as_json
from dpatch.verbs.score_tiles import score_wholes

_OVERVIEW_SIDE, _CHUNK = 1200, 256

# Outlines are drawn on the finest level with at most so many values.
_OUTLINED_VALUES = 2**24


def overview(whole: Whole, prepare: Preparation) -> np.ndarray:
    picture = whole.overview(_OVERVIEW_SIDE, prepare.settings.frames)
    ranges = prepare.ranges or images.fix_ranges(
        {picture.kind: [images.extent_in_collection(picture) or (0, 1)]}
    )
    bounds = images.value_range(picture, ranges, prepare.settings.value_range, check=False)
    image = images.working_image(picture, bounds, picture.values.shape[:2], True)
    # Fluorescence often uses a sliver of its range.
    brightest = np.quantile(image[::4, ::4], 0.999, axis=(0, 1))
    return as_rgb(np.minimum(image / np.maximum(brightest, 1e-3), 1) if brightest.max() < 0.5 else image)


def _write_pyramid(target: Store, levels: list[np.ndarray], metadata: dict[str, object]) -> None:
    """The metadata come last, so that an unfinished one does not open."""
    import zarr

    target.delete()
    for number, values in enumerate(levels):
        array = zarr.create_array(
            target.path(str(number)),
            shape=(values.shape[2], *values.shape[:2]),
            chunks=(1, _CHUNK, _CHUNK),
            dtype="f4",
            fill_value=np.nan,
            zarr_format=2,
            chunk_key_encoding={"name": "v2", "separator": "/"},
        )
        for band in bands(values.shape, _CHUNK):
            array[:, band] = values[band].transpose(2, 0, 1)
    target.write(".zgroup", as_json({"zarr_format": 2}))
    target.write(".zattrs", as_json(metadata))


def _tile_map(job: Job, model: Model, whole: Whole, values: np.ndarray) -> TileMap:
    (image,) = job.runner.map("read-overviews", [partial(overview, whole, model.preparation)], quiet=True)
    shown = Region(
        whole.path, None, whole.size, (0, 0, *whole.size[::-1]), np.rint(255 * image).astype(np.uint8)
    )
    if model.detects:
        return TileMap(shown, ["score"], values, model.whole_scores.threshold(model.false_alarms))
    return TileMap(shown, model.classes, values)


def tile_maps(job: Job, model: Model, source: Source) -> list[TileMap]:
    if not isinstance(tiles := samples_for(job, model, source), Tiles):
        raise InputError("these images are not tiled; set tile, or see each image's evidence with explain")
    found = [(tiles.wholes[one.number], one) for one in score_wholes(job, model, tiles, fine=True)]
    require_readable([*tiles.failures, *((whole.path, one.error) for whole, one in found if one.error)])
    return [_tile_map(job, model, whole, one.map) for whole, one in found if one.map is not None]


def _pyramid_of(values: np.ndarray) -> list[np.ndarray]:
    levels = [values]
    while max(levels[-1].shape[:2]) > _CHUNK:
        levels.append(halved(levels[-1]))
    return levels


def write_map(job: Job, model: Model, folder: Store, name: str, whole: Whole, values: np.ndarray) -> None:
    from dpatch.report import slide_maps
    from dpatch.report.heat import ALARM, LEVELS

    levels = _pyramid_of(values)
    outlined = np.asarray(next((level for level in levels if level.size <= _OUTLINED_VALUES), levels[-1]))
    found = _tile_map(job, model, whole, values)
    if (threshold := found.threshold) is None:
        names, colours, top = (
            list(map(str, model.classes)),
            list(map(colour_at, range(len(model.classes)))),
            1.0,
        )
        outlines = slide_maps.class_outlines(outlined, whole.size, model.classes)
    else:
        names, colours, top = ["score"], [ALARM], LEVELS[-1] * threshold
        outlines = slide_maps.anomaly_outlines(outlined[:, :, 0], whole.size, threshold)
    cell = [side / count * (whole.mpp or 1) for side, count in zip(whole.size, values.shape, strict=False)]
    metadata = slide_maps.ome_metadata(
        names, colours, top, len(levels), (cell[0], cell[1]), "micrometer" if whole.mpp else None
    )
    _write_pyramid(Store(folder.path(f"{name}.map.ome.zarr")), levels, metadata)
    folder.replace(f"{name}.map.geojson", as_json(outlines))
    folder.replace(f"{name}.map.png", slide_maps.map_figure(found).encoded())
