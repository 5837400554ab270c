"""What an index will take, worked out before it is built."""

import math
from typing import NamedTuple

from dpatch.ann.build import Space, is_routed
from dpatch.ann.index import resident_bytes
from dpatch.ann.shards import graph_bytes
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
    """For `count` of a model's patches, which come in parts of `part`."""
    layout, routed, floats = space.layout(count, settings), is_routed(count, settings), 4 * space.dimensions
    graph = routed and settings.index == "nndescent"
    shards, moved = layout.shards if routed else math.ceil(count / layout.shard_size), count * space.row_bytes
    run = min(max(part, space.run_rows if routed else layout.shard_size), count)
    rounds = routed * (2 if exchange.regrouping(math.ceil(count / run), shards, moved) else 1)
    cells = count / layout.cell_size * routed
    slot = space.dimensions + 9.4 + graph * graph_bytes(min(count, layout.shard_size))
    return IndexCost(
        shards,
        stored=(count + 8 * cells) * slot + 4 * floats * cells,
        temporary=rounds * moved,
        sending=3 * run * (floats + 24),
        building=min(count, layout.shard_size) * (floats + 24) * (5 if graph else 3),
        router=3 * cells * (floats + 28),
        loaded=resident_bytes(count, space.dimensions, graph),
    )
