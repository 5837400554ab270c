"""What search and audit share: the matches of a query's patches propose places for all of it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dpatch.describe.base import Descriptor, PatchSet
from dpatch.features.alignment import voted_places
from dpatch.features.points import patch_places
from dpatch.kernels.shortlist import Neighbours

# An image is mirrored or not, and turned by quarters. A turn is the `copy` of `features.planes.turned`.
TURNS = 8


class Proposal(NamedTuple):
    image: int
    turn: int  # of the query
    place: np.ndarray  # x, y, width, height, in pixels of the working image
    votes: float


def sparser(descriptor: Descriptor) -> Descriptor:
    """For a query's patches: with a stride that is not the index's, so that some fall on the index's points."""
    dense = descriptor.searching().descriptor
    return dense.with_settings(distance="euclidean", stride=max(descriptor.settings.stride - 1, 1))


def some_patches(descriptor: Descriptor, image: np.ndarray, count: int) -> PatchSet:
    """At most `count`, drawn from all of the image's points."""
    points = descriptor.points(image)
    rows = np.random.default_rng(0).choice(len(points), min(count, len(points)), replace=False)
    return descriptor.describe(image, -1, points[rows])


def proposals(
    found: Neighbours, boxes: np.ndarray, turns: np.ndarray, descriptor: Descriptor, count: int, more: int = 0
) -> Sequence[Proposal]:
    """The `voted_places` in `count` pairs of an image and a turn.

    Each patch has its matches, its turn, and its relative box in the query once that is turned.
    """
    voters, ranks = np.nonzero(found.ids >= 0)
    places = patch_places(found.ids[voters, ranks])
    views, windows = places[:, 0] * TURNS + turns[voters], descriptor.windows(places[:, 2:])
    sides = windows[:, 2:] / boxes[voters, 2:]
    corners = windows[:, :2] - boxes[voters, :2] * sides
    # A match counts by how far it is ahead of the last one listed.
    last = np.where(found.ids >= 0, found.distances, 0).max(axis=1)[voters]
    weights = 1.2 - (found.distances[voters, ranks] + 1e-6) / (last + 1e-6)
    voted = voted_places(voters, views, np.c_[corners, sides], weights, count, more)
    return [
        Proposal(*divmod(int(view), TURNS), place, float(votes))
        for view, place, votes in zip(*voted, strict=True)
    ]
