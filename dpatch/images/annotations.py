"""Labelled regions of an image, from the GeoJSON that QuPath exports."""

import json
from dataclasses import dataclass
from typing import Any

import numpy as np

from dpatch.errors import InputError, UnreadableImage
from dpatch.images.files import read_bytes

_DETECTIONS = ("detection", "cell", "tile", "pathdetectionobject", "pathcellobject", "pathtileobject")
_GEOMETRIES = ("Point", "MultiPoint", "LineString", "MultiLineString", "Polygon", "MultiPolygon")
_FARTHEST = 2**40
_PAIRS = 2**18  # of an edge and a box, at a time


@dataclass(frozen=True, eq=False)
class Annotation:
    """`box` (x, y, width, height) bounds the region, in pixels at full resolution.

    `edges` is (n, 4): x and y of each edge's start and end. Holes run against their outlines.
    """

    label: str
    box: tuple[int, int, int, int]
    edges: np.ndarray

    def coverage(self, boxes: np.ndarray) -> np.ndarray:
        """The exact share of each of the (n, 4) boxes (x, y, width, height) that lies in the region."""
        boxes = np.asarray(boxes, np.float64).reshape(-1, 4)
        starts, sides = boxes[:, :2], boxes[:, 2:]
        touches = (
            (starts < np.add(self.box[:2], self.box[2:])) & (starts + sides > self.box[:2]) & (sides > 0)
        )
        near = np.flatnonzero(touches.all(axis=1))
        near = near[np.lexsort((boxes[near, 3], boxes[near, 1]))]
        shares = np.zeros(len(boxes))
        if not len(near):
            return shares
        low, high = np.sort(self.edges[:, 1::2], axis=1).T
        for row in np.split(near, np.flatnonzero(np.diff(boxes[near, 1::2], axis=0).any(axis=1)) + 1):
            top, height = boxes[row[0], 1::2]
            edges = _clipped(self.edges[(low < top + height) & (high > top)], top, top + height)
            left, width = boxes[row, 0], boxes[row, 2]
            areas = _area_before(edges, np.concatenate([left + width, left]))
            shares[row] = (areas[: len(row)] - areas[len(row) :]) / (width * height)
        return shares.round(7).clip(0, 1) + 0.0


def _clipped(edges: np.ndarray, top: float, bottom: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The least x, the greatest x and the signed rise of each edge's part between two heights."""
    x0, y0, x1, y1 = edges.T
    start, end, slope = y0.clip(top, bottom), y1.clip(top, bottom), (x1 - x0) / (y1 - y0)
    ends = x0 + (start - y0) * slope, x0 + (end - y0) * slope
    return np.minimum(*ends), np.maximum(*ends), end - start


def _area_before(edges: tuple[np.ndarray, np.ndarray, np.ndarray], limits: np.ndarray) -> np.ndarray:
    """The region's area left of each limit, less a constant. By Green's theorem, that is -∮ max(limit - x, 0) dy."""
    low, high, rise = edges
    width = np.maximum(high - low, 1e-300)
    areas = np.empty(len(limits))
    step = max(1, _PAIRS // max(1, len(rise)))
    for start in range(0, len(limits), step):
        limit = limits[start : start + step, None]
        passed = limit.clip(low, high) - low
        mean_distance = passed * passed / (2 * width) + np.maximum(limit - high, 0)
        areas[start : start + step] = -(mean_distance * rise).sum(axis=1)
    return areas


def read_annotations(path: str) -> list[Annotation]:
    """The classified areas. Points, lines, detections and objects without a class are left out."""
    try:
        document = json.loads(read_bytes(str(path)).decode("utf-8-sig"))
    except UnreadableImage as error:
        raise InputError(f"cannot read {path}: {error}") from error
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"{path} is not JSON in UTF-8 ({error}); export it from QuPath as GeoJSON"
        ) from error
    features = document.get("features", [document]) if isinstance(document, dict) else document
    if not isinstance(features, list) or not all(
        isinstance(own, dict) and "geometry" in own for own in features
    ):
        raise InputError(f"{path} holds no GeoJSON features; export it from QuPath as a FeatureCollection")
    annotations = []
    for number, feature in enumerate(features, 1):
        try:
            annotations.append(_annotation(feature))
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            cause = error if isinstance(error, InputError) else "it is not laid out as GeoJSON"
            raise InputError(f"feature {number} of {path} cannot be used: {cause}") from error
    return [annotation for annotation in annotations if annotation]


def _annotation(feature: dict[str, Any]) -> Annotation | None:
    properties = feature.get("properties") or {}
    kind = properties.get("objectType") or properties.get("object_type") or feature.get("id")
    label = _label(properties.get("classification"))
    if not label or str(kind).lower() in _DETECTIONS:
        return None
    rings = [
        _edges(ring, is_hole=number > 0)
        for polygon in _polygons(feature["geometry"])
        for number, ring in enumerate(polygon)
    ]
    edges = np.concatenate([np.empty((0, 4)), *rings])
    edges = edges[edges[:, 1] != edges[:, 3]]  # level ones enclose nothing
    if not len(edges):
        return None
    points = edges.reshape(-1, 2)
    start, end = np.floor(points.min(axis=0)), np.ceil(points.max(axis=0))
    x, y, width, height = map(int, (*start, *(end - start)))
    return Annotation(label, (x, y, width, height), edges) if width else None


def _label(classification: Any) -> str:
    if isinstance(classification, dict):
        classification = classification.get("name") or classification.get("names")
    if isinstance(classification, list):
        classification = ": ".join(classification)
    if not isinstance(classification, str | None):
        raise InputError(f"its class is {classification!r}; give a name")
    return (classification or "").strip()


def _polygons(geometry: dict[str, Any] | None) -> list[Any]:
    if geometry is None:
        return []
    kind = geometry["type"]
    if kind == "GeometryCollection":
        return [polygon for part in geometry["geometries"] for polygon in _polygons(part)]
    if kind not in _GEOMETRIES:
        raise InputError(f"its geometry is of the unknown type {kind!r}")
    return {"Polygon": [geometry["coordinates"]], "MultiPolygon": geometry["coordinates"]}.get(kind, [])


def _edges(ring: Any, is_hole: bool) -> np.ndarray:
    points = np.array([point[:2] for point in ring], np.float64)
    if points.shape[1:] != (2,) or len(points) < 3 or not (np.abs(points) < _FARTHEST).all():
        raise InputError("an outline needs at least three points, each with a finite x and y")
    following = np.roll(points, -1, axis=0)
    area = np.sum((points[:, 0] + following[:, 0]) * (following[:, 1] - points[:, 1])) / 2
    return np.hstack([following, points] if (area < 0) != is_hole else [points, following])
