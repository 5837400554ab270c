"""Many searches on the workers: each within its task, or by sending the queries to the shards."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np

from dpatch.ann.index import Index, Request
from dpatch.kernels.scores import Probes, Queries
from dpatch.kernels.shortlist import Neighbours
from dpatch.runtime import exchange
from dpatch.runtime.exchange import Column, Inbox, Run
from dpatch.runtime.job import Job
from dpatch.runtime.runner import Runner
from dpatch.store.files import Store

# Bytes of queries and answers that one task handles at a time.
TASK_BYTES = 32 * 2**20

# Tasks for each thread whose results are gathered at a time.
_WAVE = 32


class Asker(Protocol):
    """Where queries come from, and what becomes of their neighbours."""

    def load(self, batch: Any, /) -> tuple[list[Queries], Any]:
        """The queries for each index, and a small context for `finish`."""

    def finish(self, found: list[Neighbours], context: Any, /) -> Any: ...


class _Shared(NamedTuple):
    asker: Asker
    searches: Sequence[tuple[Index, Request]]


def look_up(
    job: Job,
    stage: str,
    searches: Sequence[tuple[Index, Request]],
    asker: Asker,
    batches: Iterable[Any],
    count: int,
) -> Iterator[Any]:
    """The result for each of the `count` batches, in order. It is the same whichever way the work is spread."""
    runner, shared, batches = job.runner, _Shared(asker, searches), iter(batches)
    # Where a worker can keep the whole index, or would read it only once, moving queries gains nothing.
    # Nor does it in an exact search, where each query goes to every shard, or for a few queries.
    routed = sum(index.nbytes for index, request in searches if index.is_routed(request) and not request.few)
    sending = routed > runner.cache and count > runner.threads
    # A wave that is sent reads the index once, and takes about as much scratch space as the index.
    size = max(routed // TASK_BYTES * sending, _WAVE * runner.threads)
    for done in range(0, count, size):
        runner.progress(stage, done, count)
        wave, quiet = list(itertools.islice(batches, size)), count > size
        if sending:
            with job.scratch(searches[0][0].store) as folder:
                results = _exchange(runner, stage, shared, wave, folder)
        else:
            results = runner.map(
                stage, [partial(_look_up_here, batch) for batch in wave], shared, quiet=quiet
            )
        yield from results
    runner.progress(stage, count, count)


def _look_up_here(batch: Any, shared: _Shared) -> Any:
    queries, context = shared.asker.load(batch)
    pairs = zip(shared.searches, queries, strict=True)
    return shared.asker.finish([index.search(asked, request) for (index, request), asked in pairs], context)


class _Sent(NamedTuple):
    run: Run
    queries: int
    visits: np.ndarray  # to each shard


def _exchange(
    runner: Runner, stage: str, shared: _Shared, batches: Sequence[Any], folder: Store
) -> list[Any]:
    tasks = [partial(_send, folder, number, batch) for number, batch in enumerate(batches)]
    sent, contexts = zip(*runner.map("route-queries", tasks, shared), strict=True)
    regroup, answers = partial(runner.map, "regroup-rows"), []
    for (index, request), posts in zip(shared.searches, zip(*sent, strict=True), strict=True):
        runs, loads = [post.run for post in posts], np.sum([post.visits for post in posts], axis=0)
        per_visit = sum(run["bytes"] for run in runs) / max(loads.sum(), 1) + 16 * request.k
        answering = []
        for number, inbox in enumerate(exchange.deliver(folder, runs, len(index.shards), regroup)):
            # A shard that many queries want is shared between tasks.
            helpers = min(math.ceil(loads[number] * per_visit / TASK_BYTES), len(inbox.runs))
            shares = [Inbox(inbox.runs[n::helpers], inbox.place) for n in range(helpers)]
            answering += [partial(_answer, folder, number, share, len(batches), request) for share in shares]
        answers.append(exchange.deliver(folder, runner.map(stage, answering, index), len(batches), regroup))
    merging = [
        partial(_merge, folder, batch, context, [post.queries for post in posts], inboxes)
        for batch, context, posts, *inboxes in zip(batches, contexts, sent, *answers, strict=True)
    ]
    return runner.map("merge-neighbours", merging, shared)


def _send(folder: Store, sender: int, batch: Any, shared: _Shared) -> tuple[list[_Sent], Any]:
    queries, context = shared.asker.load(batch)
    pairs = zip(shared.searches, queries, strict=True)
    return [_post(folder, sender, asked, *search) for search, asked in pairs], context


def _post(folder: Store, sender: int, queries: Queries, index: Index, request: Request) -> _Sent:
    visits = [visit[1:] for visit in index.visits(queries, request)]
    which = np.concatenate([rows for rows, _ in visits])
    probes = [cells or Probes.of(np.zeros(len(rows), np.int64), np.zeros(0)) for rows, cells in visits]
    offsets = np.cumsum([0, *(len(rows) for rows, _ in visits)])
    counts = np.concatenate([np.diff(one.offsets) for one in probes])
    heads = np.stack([np.full_like(which, sender), which, queries.skip[which], counts], axis=1)
    cells = [one.cells for one in probes]
    columns = {
        "rows": Column(queries.rows.take(which, axis=0), offsets),
        "heads": Column(heads, offsets),
        "cells": Column(np.concatenate(cells), np.cumsum([0, *map(len, cells)])),
    }
    return _Sent(exchange.write_run(folder, columns), len(queries.rows), np.diff(offsets))


def _answer(folder: Store, number: int, inbox: Inbox, senders: int, request: Request, index: Index) -> Run:
    piece = inbox.gathered(folder)
    sender, which, skip, counts = piece["heads"].T
    probes = (
        Probes.of(counts, piece["cells"]) if request.effort_in(index.shards[number][0]) < math.inf else None
    )
    found = index.search_shard(number, Queries.of(piece["rows"], skip), probes, request)
    offsets = np.searchsorted(sender, np.arange(senders + 1))
    columns = {"which": which, **found._asdict()}
    return exchange.write_run(folder, {name: Column(values, offsets) for name, values in columns.items()})


def _merge(
    folder: Store, batch: Any, context: Any, counts: list[int], inboxes: list[Inbox], shared: _Shared
) -> Any:
    results = []
    for number, (index, request) in enumerate(shared.searches):
        found = Neighbours.empty(counts[number], request.k)
        for piece in inboxes[number].pieces(folder):
            found.merge(piece.pop("which"), Neighbours(**piece), request.per_class)
        if len(index.short(found, request)):
            found = index.completed(shared.asker.load(batch)[0][number], found, request)
        results.append(found)
    return shared.asker.finish(results, context)
