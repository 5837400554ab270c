"""What an index will take, worked out before it is built."""

import math
from typing import NamedTuple

from dpatch.ann.build import Space, is_routed, row_bytes
from dpatch.ann.index import resident_bytes
from dpatch.cells.graph import DEGREE
from dpatch.runtime import exchange
from dpatch.settings import Settings


class IndexCost(NamedTuple):
    """In bytes, but for the shards."""

    shards: int
    stored: float
    temporary: float
    sending: float  # the memory of a task that routes vectors
    building: float  # and of one that builds a shard
    router: float
    loaded: float  # of all shards


def index_cost(count: int, part: float, space: Space, settings: Settings) -> IndexCost:
    """For `count` vectors that come in parts of `part`."""
    layout, routed, row = (
        space.layout(count, settings),
        is_routed(count, settings),
        row_bytes(space.dimensions),
    )
    graph, moved = routed and settings.index == "nndescent", count * row
    shards = layout.shards if routed else math.ceil(count / layout.shard_size)
    run = min(max(part * row, exchange.RUN_BYTES), moved)
    rounds = routed * (2 if exchange.regrouping(math.ceil(moved / run), shards, moved) else 1)
    return IndexCost(
        shards,
        stored=count * (1.06 if routed else 1) * (4 * space.dimensions + 24 + graph * 4 * DEGREE),
        temporary=rounds * moved,
        sending=3 * run,
        building=min(count, layout.shard_size) * row * (6 if graph else 4),
        router=routed * 3 * count / layout.cell_size * row,
        loaded=resident_bytes(count, space.dimensions, graph),
    )
