"""The clusters that a linear rule weighs most for each class (Deselaers et al., figures 6 and 7)."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from PIL import Image

from dpatch.data.image_shards import as_image, read_images
from dpatch.data.regions import as_rgb
from dpatch.describe.base import Descriptor
from dpatch.errors import InputError
from dpatch.features.boxes import in_pixels
from dpatch.kernels.centres import nearest
from dpatch.model.model import Model
from dpatch.results import Cluster
from dpatch.runtime.job import Job
from dpatch.store.segments import Ref

_MEMBERS, _TILE = 8, 66

# Pale blue, so that a cluster of the images' borders is seen to be one.
_OUTSIDE = (190, 222, 245)

# Members are looked for in about this many images in all, and in this many of each class.
_IMAGES, _LEAST_IMAGES, _MOST_IMAGES = 1500, 12, 150


def _tile(image: np.ndarray, box: np.ndarray) -> np.ndarray:
    """A patch in the middle of its surroundings."""
    x, y, width, height = in_pixels(box, image.shape)
    levels = np.rint(np.clip(as_rgb(image), 0, 1) * 255).astype(np.uint8)
    picture = Image.fromarray(np.broadcast_to(levels, (*image.shape[:2], 3)))
    extent = (x - width, y - height, x + 2 * width, y + 2 * height)
    return np.asarray(picture.transform((_TILE, _TILE), Image.Transform.EXTENT, extent, fillcolor=_OUTSIDE))


def _clusters_of(
    label: Any,
    column: int,
    weights: dict[int, float],
    count: int,
    places: list[tuple[Ref, np.ndarray]],
    shared: tuple[Descriptor, np.ndarray],
) -> list[Cluster]:
    """The first `count` of the clusters in `weights` that have members in several of these images."""
    descriptor, centres = shared
    members: dict[int, list[tuple[float, str, np.ndarray]]] = {number: [] for number in weights}
    for entry in (entry for place in places for entry in read_images(descriptor.store, *place)):
        patches = descriptor.describe(image := as_image(entry.picture))
        homes, distances = nearest(patches.vectors, centres)
        for number, closest in members.items():
            if len(rows := np.flatnonzero(homes == number)):
                row = rows[distances[rows].argmin()]
                if len(closest) < _MEMBERS or distances[row] < closest[-1][0]:
                    closest.append((distances[row], entry.sample.path, _tile(image, patches.boxes[row])))
                    closest[:] = sorted(closest, key=lambda found: found[0])[:_MEMBERS]
    enough = max(min(max(map(len, members.values())), 3), 1)
    return [
        Cluster(
            label,
            number,
            weights[number],
            [one[1] for one in closest],
            np.stack([one[2] for one in closest]),
            column,
        )
        for number, closest in members.items()
        if len(closest) >= enough
    ][:count]


def top_clusters(
    job: Job, model: Model, count: int = 4, labels: Sequence[Any] | None = None
) -> list[Cluster]:
    """For each class, or each of `labels`. Empty unless the model weighs clusters and has its images."""
    if count < 1:
        raise InputError(f"count cannot be {count}; give 1 or more")
    weighing = [(member, found) for member in model.members if (found := member.head.cluster_weights())]
    if not weighing or not model.manifest.images:
        return []
    (member, (centres, weights)), images = weighing[0], model.images
    weights = weights[:, model.columns]
    labels, tasks = model.classes if labels is None else labels, []
    sample = int(np.clip(_IMAGES / len(labels), _LEAST_IMAGES, _MOST_IMAGES))
    for label in labels:
        column = model.classes.index(label)
        positions, weight = np.flatnonzero(images.labels == model.columns[column]), weights[:, column]
        best = {
            int(number): float(weight[number]) for number in np.argsort(-weight, kind="stable")[: 8 * count]
        }
        places = images.locate(positions[:: -(-len(positions) // sample)])
        tasks.append(partial(_clusters_of, label, column, best, count, places))
    job.runner.reach([model.store.url])
    return [
        cluster
        for some in job.runner.map("find-members", tasks, (member.descriptor, centres))
        for cluster in some
    ]
