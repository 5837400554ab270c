"""Moving rows between many tasks through a store, in pieces that are worth a read.

Each sender writes one *run*: its rows sorted by destination, with offsets. A receiver reads its piece
of each run. Where those pieces would be tiny, a round in between merges many runs' rows for a band of
destinations into new runs.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, TypedDict

import numpy as np

from dpatch.store.files import Store
from dpatch.store.segments import Ref, Segment, write_segment

SMALLEST_PIECE = 128 * 2**10
RUN_BYTES = 32 * 2**20

# So few reads cost less than another round, however small they are.
_FEW_PIECES = 256


class Run(TypedDict):
    rows: Ref
    bytes: int


class Column(NamedTuple):
    values: np.ndarray  # sorted by destination
    offsets: np.ndarray  # (destinations + 1,)


class Inbox(NamedTuple):
    """Where one destination's rows lie: its number within each of the runs, which are in the senders' order."""

    runs: Sequence[Run]
    place: int

    def pieces(self, store: Store) -> Iterator[dict[str, np.ndarray]]:
        for run in self.runs:
            segment = Segment(store, run["rows"])
            offsets = segment.notes["offsets"]
            yield {name: segment.rows(name, *offsets[name][self.place : self.place + 2]) for name in offsets}

    def gathered(self, store: Store) -> dict[str, np.ndarray]:
        pieces = list(self.pieces(store))
        return {name: np.concatenate([piece[name] for piece in pieces]) for name in pieces[0]}


def write_run(store: Store, columns: Mapping[str, Column], tally: np.ndarray | None = None) -> Run:
    """`tally` is any array of counts that `tally_of` should sum over the runs."""
    arrays = {name: column.values for name, column in columns.items()}
    notes = {"offsets": {name: column.offsets.tolist() for name, column in columns.items()}}
    size = sum(array.nbytes for array in arrays.values())
    return Run(
        rows=write_segment(store, "run", arrays if tally is None else arrays | {"tally": tally}, notes),
        bytes=size,
    )


def tally_of(store: Store, runs: Sequence[Run]) -> np.ndarray:
    return np.sum([Segment(store, run["rows"])["tally"] for run in runs], axis=0)


def regrouping(runs: int, destinations: int, size: float) -> tuple[list[range], list[range]] | None:
    """The bands of destinations and the groups of runs that one task each should merge, if any should."""
    if runs * destinations <= _FEW_PIECES or size / (runs * destinations) >= SMALLEST_PIECE:
        return None
    bands = _cut(destinations, math.isqrt(destinations - 1) + 1)
    return bands, _cut(runs, math.ceil(len(bands) * max(RUN_BYTES * runs / max(size, 1), 1)))


def _cut(count: int, step: int) -> list[range]:
    return [range(start, min(start + step, count)) for start in range(0, count, step)]


def deliver(
    store: Store, runs: Sequence[Run], destinations: int, run_tasks: Callable[[Sequence[Any]], list[Run]]
) -> list[Inbox]:
    """The inbox of each destination. `run_tasks` runs the round in between, if there is one."""
    plan = regrouping(len(runs), destinations, sum(run["bytes"] for run in runs))
    if plan is None:
        return [Inbox(runs, place) for place in range(destinations)]
    bands, groups = plan
    merged = run_tasks(
        [partial(_regroup, store, runs[g.start : g.stop], band) for band in bands for g in groups]
    )
    per_band = [merged[b * len(groups) : (b + 1) * len(groups)] for b in range(len(bands))]
    return [
        Inbox(own, place) for band, own in zip(bands, per_band, strict=True) for place in range(len(band))
    ]


def _regroup(store: Store, runs: Sequence[Run], band: range) -> Run:
    segments = [Segment(store, run["rows"]) for run in runs]
    columns = {}
    for name in segments[0].notes["offsets"]:
        offsets = np.array(
            [segment.notes["offsets"][name][band.start : band.stop + 1] for segment in segments]
        )
        pieces = [
            np.split(segment.rows(name, own[0], own[-1]), own[1:-1] - own[0])
            for segment, own in zip(segments, offsets, strict=True)
        ]
        values = np.concatenate([own[place] for place in range(len(band)) for own in pieces])
        columns[name] = Column(values, (offsets - offsets[:, :1]).sum(axis=0))
    return write_run(store, columns)
