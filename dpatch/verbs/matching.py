"""What search and audit share: the matches of a query's patches propose places for all of it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dpatch.describe.base import Descriptor
from dpatch.features.alignment import voted_places
from dpatch.features.points import patch_places
from dpatch.kernels.shortlist import Neighbours


class Proposal(NamedTuple):
    image: int
    place: np.ndarray  # x, y, width, height, in pixels of the working image
    votes: float


def proposals(found: Neighbours, boxes: np.ndarray, descriptor: Descriptor, count: int) -> Sequence[Proposal]:
    """The best places in up to `count` images, from the matches of patches with these relative `boxes`."""
    voters, ranks = np.nonzero(found.ids >= 0)
    places = patch_places(found.ids[voters, ranks])
    image, windows = places[:, 0], descriptor.windows(places[:, 2:])
    sides = windows[:, 2:] / boxes[voters, 2:]
    corners = windows[:, :2] - boxes[voters, :2] * sides
    # A match counts by how far it is ahead of the last one listed.
    last = np.where(found.ids >= 0, found.distances, 0).max(axis=1)[voters]
    weights = 1.2 - (found.distances[voters, ranks] + 1e-6) / (last + 1e-6)
    voted = voted_places(voters, image, np.c_[corners, sides], weights, count)
    return [Proposal(int(image), place, float(votes)) for image, place, votes in zip(*voted, strict=True)]
