"""The map of a large image: as GeoJSON for QuPath, as the metadata of OME-Zarr, and as a picture."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.colors import to_rgb
from PIL import Image

from dpatch.report.canvas import MARGIN, WIDTH, Canvas
from dpatch.report.colours import GREY, colour_at
from dpatch.report.heat import ALARM, heated
from dpatch.results import TileMap

_LEGEND_COLUMNS, _MOST_IN_LEGEND = 4, 24
_SKIPPED = np.array([0.72, 0.76, 0.8])


def _features(margin: np.ndarray, size: tuple[int, int], name: str, colour: str) -> list[dict[str, Any]]:
    """An annotation for each connected area in which `margin` (rows, columns) is positive."""
    from contourpy import contour_generator

    # The outermost cells reach to the image's border.
    y, x = (
        np.r_[0, (np.arange(count) + 0.5) * side / count, side]
        for count, side in zip(margin.shape, size, strict=True)
    )
    contours: Any = contour_generator(x, y, np.pad(margin, 1, "edge"), fill_type="OuterOffset").filled(
        0, np.inf
    )
    classification = {"name": name, "color": [round(255 * part) for part in to_rgb(colour)]}
    return [
        {
            "type": "Feature",
            "geometry": {
                "type": "Polygon",
                "coordinates": [ring.tolist() for ring in np.split(points.round(2), offsets[1:-1])],
            },
            "properties": {"objectType": "annotation", "classification": classification},
        }
        for points, offsets in zip(*contours, strict=True)
    ]


def class_outlines(
    probabilities: np.ndarray, size: tuple[int, int], classes: Sequence[Any]
) -> dict[str, Any]:
    """Where each class is the likeliest, in pixels at full resolution."""
    known = np.nan_to_num(probabilities, nan=0)
    best, ordered, features = known.argmax(axis=2), np.sort(known, axis=2), []
    for column in np.unique(best[known.any(axis=2)]).tolist():
        margin = known[:, :, column] - np.where(best == column, ordered[:, :, -2], ordered[:, :, -1])
        # Just short of a tie, so that neighbours' outlines do not cross.
        features += _features(
            np.where(known.any(axis=2), margin - 1e-4, -1), size, str(classes[column]), colour_at(column)
        )
    return {"type": "FeatureCollection", "features": features}


def anomaly_outlines(scores: np.ndarray, size: tuple[int, int], threshold: float) -> dict[str, Any]:
    return {
        "type": "FeatureCollection",
        "features": _features(np.nan_to_num(scores) - threshold, size, "anomalous", ALARM),
    }


def ome_metadata(
    names: Sequence[str],
    colours: Sequence[str],
    top: float,
    levels: int,
    cell: tuple[float, float],
    unit: str | None,
) -> dict[str, Any]:
    """Version 0.4, for channels from 0 to `top`, whose finest level has cells with these sides."""
    space = {"type": "space"} | ({"unit": unit} if unit else {})
    datasets = [
        {
            "path": str(level),
            "coordinateTransformations": [
                {"type": "scale", "scale": [1, *(side * 2**level for side in cell)]},
                {"type": "translation", "translation": [0, *(side * 2**level / 2 for side in cell)]},
            ],
        }
        for level in range(levels)
    ]
    axes = [{"name": "c", "type": "channel"}, {"name": "y", **space}, {"name": "x", **space}]
    window = {"start": 0, "end": top, "min": 0, "max": top}
    channels = [
        {"label": name, "color": colour[1:], "active": True, "window": window}
        for name, colour in zip(names, colours, strict=True)
    ]
    return {
        "multiscales": [{"version": "0.4", "axes": axes, "datasets": datasets}],
        "omero": {"channels": channels},
    }


def veiled(image: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """RGB from 0 to 1, with slate stripes over all that is not `kept`."""
    stripes = np.add.outer(*map(np.arange, kept.shape)) % 12 < 2
    return np.where(kept[:, :, None], image, 0.55 * _SKIPPED + 0.45 * image - 0.2 * stripes[:, :, None]).clip(
        0, 1
    )


def _tinted(image: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """RGB from 0 to 1: each place in the colour of its likeliest class, the stronger the surer."""
    known, count = np.nan_to_num(probabilities), probabilities.shape[2]
    palette = np.array([to_rgb(colour_at(column)) for column in range(count)])
    share = 0.2 + 0.5 * np.clip((known.max(axis=2, keepdims=True) - 1 / count) / (1 - 1 / count), 0, 1)
    grey = 0.3 + 0.7 * image.mean(axis=2, keepdims=True)
    return (1 - share) * grey + share * palette[known.argmax(axis=2)]


def overview_figure(
    title: str,
    about: str,
    pictures: Sequence[np.ndarray],
    size: tuple[int, int],
    legend: Sequence[tuple[str, str]] = (),
) -> Canvas:
    """The pictures side by side or, if they are wide, one above the other. The legend has texts with their colours."""
    columns = 1 if size[1] > 1.8 * size[0] else len(pictures)
    width = (WIDTH - 2 * MARGIN + 0.1) / columns - 0.1
    height, legend = min(width * size[0] / size[1], 9), legend[:_MOST_IN_LEGEND]
    bottom = 0.85 + len(pictures) // columns * (height + 0.1)
    canvas = Canvas.of_height(bottom + 0.22 * -(-len(legend) // _LEGEND_COLUMNS) + 0.2)
    canvas.set_dpi(180)
    canvas.write(MARGIN, 0.2, title, size=14, weight="bold")
    canvas.write(MARGIN, 0.52, about, colour=GREY)
    for number, picture in enumerate(pictures):
        place = (
            MARGIN + number % columns * (width + 0.1),
            0.85 + number // columns * (height + 0.1),
            width,
            height,
        )
        canvas.picture(place, picture, size)
    room = (WIDTH - 2 * MARGIN) / _LEGEND_COLUMNS
    for number, (text, colour) in enumerate(legend):
        x, y = MARGIN + number % _LEGEND_COLUMNS * room, bottom + number // _LEGEND_COLUMNS * 0.22
        canvas.write(x, y, f"■ {text}", room - 0.1, colour=colour, weight="bold")
    return canvas


def _stretched(values: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    planes = (Image.fromarray(np.ascontiguousarray(plane)) for plane in values.transpose(2, 0, 1))
    return np.stack(
        [np.asarray(plane.resize((shape[1], shape[0]), Image.Resampling.BILINEAR)) for plane in planes],
        axis=2,
    )


def map_figure(found: TileMap) -> Canvas:
    """The image beside its map."""
    image, step = found.image.picture / 255, max(len(found.values) // (2 * len(found.image.picture)), 1)
    values = np.array(found.values[::step, ::step])
    judged = np.isfinite(values[:, :, :1])
    known = _stretched(judged.astype(np.float32), image.shape)
    large = _stretched(np.nan_to_num(values), image.shape) / np.maximum(known, 1e-6)
    if found.threshold is None:
        drawn, areas = (
            _tinted(image, large),
            np.bincount(values[judged[:, :, 0]].argmax(axis=1)) / max(judged.sum(), 1),
        )
        legend = [
            (f"{found.classes[k]}: {areas[k]:.0%}", colour_at(k))
            for k in np.argsort(-areas).tolist()
            if areas[k]
        ]
        about = "The likeliest class; the stronger its colour, the surer."
    else:
        drawn, legend = heated(image, large[:, :, 0], found.threshold) / 255, []
        about = f"Blue is below the threshold, {found.threshold:.3g}, and yellow to red above it."
    about += " Striped parts were skipped." * (not judged.all())
    pictures = [image, veiled(drawn, known[:, :, 0] >= 0.5)]
    return overview_figure("Map", about, pictures, found.image.size, legend)
