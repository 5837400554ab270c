"""Labelled regions of an image, from the GeoJSON that QuPath exports."""

import json
import unicodedata
from dataclasses import dataclass
from typing import Any

import numpy as np

from dpatch.errors import InputError, UnreadableImage
from dpatch.images.files import read_bytes

_DETECTIONS = ("detection", "cell", "tile", "pathdetectionobject", "pathcellobject", "pathtileobject")
_GEOMETRIES = ("Point", "MultiPoint", "LineString", "MultiLineString", "Polygon", "MultiPolygon")
_FARTHEST = 2**40
_GROUP = 128  # boxes, and edges, at a time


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
        near = near[np.argsort(boxes[near, 1])]
        shares = np.zeros(len(boxes))
        low, high = np.sort(self.edges[:, 1::2], axis=1).T
        for start in range(0, len(near), _GROUP):
            group = near[start : start + _GROUP]
            own = boxes[group]
            edges = self.edges[(low < (own[:, 1] + own[:, 3]).max()) & (high > own[0, 1])]
            for first in range(0, len(edges), _GROUP):
                shares[group] += _swept(edges[first : first + _GROUP], own).sum(axis=1)
        return shares.round(7).clip(0, 1) + 0.0


def _swept(edges: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """(boxes, edges): the share of a box that lies left of an edge, negative for an edge that runs up.

    By Green's theorem, these add up over an outline to the share that it encloses.
    """
    x0, y0, x1, y1 = edges.T
    left, top, width, height = boxes.T[:, :, None]
    if (top == top[0]).all() and (height == height[0]).all():  # a row of tiles
        top, height = top[:1], height[:1]
    start, end, slope = y0.clip(top, top + height), y1.clip(top, top + height), (x1 - x0) / (y1 - y0)
    ends = x0 + (start - y0) * slope, x0 + (end - y0) * slope
    low = np.minimum(*ends) - left
    high = low + np.maximum(np.abs(ends[0] - ends[1]), 1e-6)
    first, last = low.clip(0, width), high.clip(0, width)
    swept = (last - first) * (first + last) / 2 + width * (np.maximum(high, width) - np.maximum(low, width))
    return swept / ((high - low) * width) * ((end - start) / height)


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
    return unicodedata.normalize("NFC", classification or "").strip()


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
