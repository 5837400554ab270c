"""The clusters that a linear rule weighs most for each class (Deselaers et al., figures 6 and 7)."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from PIL import Image

from dpatch.data.image_shards import as_image, read_images
from dpatch.describe.patches import encoder_of
from dpatch.features.boxes import in_pixels, relative_boxes
from dpatch.features.planes import planes_of
from dpatch.features.points import find_points
from dpatch.kernels.centres import nearest
from dpatch.model.model import Member, Model
from dpatch.results import Cluster
from dpatch.runtime.cache import arrays_of
from dpatch.runtime.runner import Runner
from dpatch.settings import Settings
from dpatch.store.files import Store
from dpatch.store.segments import Ref

_MEMBERS, _TILE = 8, 66

# Pale blue, so that a cluster of the images' borders is seen to be one.
_OUTSIDE = (190, 222, 245)

# Members are looked for in about this many images in all, and in this many of each class.
_IMAGES, _LEAST_IMAGES, _MOST_IMAGES = 1500, 12, 150


def _tile(image: np.ndarray, box: np.ndarray) -> np.ndarray:
    """A patch in the middle of its surroundings."""
    x, y, width, height = in_pixels(box, image.shape)
    levels = np.rint(np.clip(image, 0, 1) * 255).astype(np.uint8)
    picture = Image.fromarray(np.broadcast_to(levels, (*image.shape[:2], 3)))
    extent = (x - width, y - height, x + 2 * width, y + 2 * height)
    return np.asarray(picture.transform((_TILE, _TILE), Image.Transform.EXTENT, extent, fillcolor=_OUTSIDE))


def _clusters_of(
    label: Any,
    weights: dict[int, float],
    count: int,
    places: list[tuple[Ref, np.ndarray]],
    shared: tuple[Store, Member],
) -> list[Cluster]:
    """The first `count` of the clusters in `weights` that have members in several of these images."""
    store, member = shared
    settings, centres = Settings.of(member["settings"]), arrays_of(store, member["codebook"])["centres"]
    encoder = encoder_of(store, member["projection"], settings)
    members: dict[int, list[tuple[float, str, np.ndarray]]] = {number: [] for number in weights}
    for entry in (entry for place in places for entry in read_images(store, *place)):
        planes = planes_of(image := as_image(entry.picture), settings)
        points = find_points(planes, settings)
        homes, distances = nearest(encoder.vectors(planes, points), centres)
        for number, own in members.items():
            if len(rows := np.flatnonzero(homes == number)):
                row = rows[distances[rows].argmin()]
                if len(own) < _MEMBERS or distances[row] < own[-1][0]:
                    box = relative_boxes(points[row, None], image.shape, settings)[0]
                    own.append((distances[row], entry.path, _tile(image, box)))
                    own[:] = sorted(own, key=lambda found: found[0])[:_MEMBERS]
    enough = max(min(max(map(len, members.values())), 3), 1)
    return [
        Cluster(label, number, weights[number], [one[1] for one in own], np.stack([one[2] for one in own]))
        for number, own in members.items()
        if len(own) >= enough
    ][:count]


def top_clusters(
    runner: Runner, model: Model, count: int = 4, labels: Sequence[Any] | None = None
) -> list[Cluster]:
    """For each class, or each of `labels`. Empty unless the model has a linear rule and its images."""
    member = next((member for member in model.members if "linear" in member), None)
    if member is None or not model.record["images"]:
        return []
    held, settings = model.collection(), Settings.of(member["settings"])
    weights = arrays_of(model.store, member["linear"])["weights"][:, model.columns]
    # With pooling, a cluster has a weight in each square; a patch meets one square of each grid.
    squares = np.concatenate([np.full(side**2, side**-2.0) for side in settings.pooling])
    weights = np.tensordot(squares, weights.reshape(len(squares), settings.clusters, -1), 1)
    weights -= weights.mean(axis=1, keepdims=True)
    labels, tasks = model.classes if labels is None else labels, []
    sample = int(np.clip(_IMAGES / len(labels), _LEAST_IMAGES, _MOST_IMAGES))
    for label in labels:
        column = model.classes.index(label)
        positions, own = np.flatnonzero(held.labels == model.columns[column]), weights[:, column]
        best = {int(number): float(own[number]) for number in np.argsort(-own, kind="stable")[: 8 * count]}
        places = held.locate(positions[:: -(-len(positions) // sample)])
        tasks.append(partial(_clusters_of, label, best, count, places))
    runner.reach([model.store.url])
    return [cluster for own in runner.map("find-members", tasks, (model.store, member)) for cluster in own]
