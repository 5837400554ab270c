"""What search and audit share: the matches of a query's patches propose places for all of it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dpatch.features.alignment import voted_places
from dpatch.features.points import patch_places
from dpatch.kernels.shortlist import Neighbours
from dpatch.settings import Settings


class Proposal(NamedTuple):
    image: int
    place: np.ndarray  # x, y, width, height, in pixels of the working image
    votes: float


def proposals(found: Neighbours, boxes: np.ndarray, settings: Settings, count: int) -> Sequence[Proposal]:
    """The best places in up to `count` images, from the matches of patches with these relative `boxes`."""
    voters, ranks = np.nonzero(found.ids >= 0)
    image, _, scale, y, x = patch_places(found.ids[voters, ranks]).T
    size = settings.patch_size
    windows = np.array(settings.scales or (size,))[scale, None]
    sides = windows / boxes[voters, 2:]
    corners = (np.c_[x, y] - size // 2) * windows / size - boxes[voters, :2] * sides
    # A match counts by how far it is ahead of the last one listed.
    last = np.where(found.ids >= 0, found.distances, 0).max(axis=1)[voters]
    weights = 1.2 - (found.distances[voters, ranks] + 1e-6) / (last + 1e-6)
    voted = voted_places(voters, image, np.c_[corners, sides], weights, count)
    return [Proposal(int(image), place, float(votes)) for image, place, votes in zip(*voted, strict=True)]
