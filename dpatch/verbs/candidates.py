"""Where a search looks at the pixels: the places that the query's patches vote for, in any size and turn.

The upright query asks with many patches at each size. Its seven other turns first ask with a few, and only
the sizes at which those agree best ask again with more.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from dpatch.ann.index import Request
from dpatch.ann.lookup import look_up
from dpatch.describe.base import Descriptor, PatchSet
from dpatch.features.alignment import is_near
from dpatch.features.planes import turned
from dpatch.kernels.scores import Queries
from dpatch.kernels.shortlist import Neighbours
from dpatch.model.searchable import Searchable
from dpatch.runtime.job import Job
from dpatch.verbs.matching import TURNS, Proposal, proposals, some_patches, sparser

# Of each patch.
_NEIGHBOURS = 8

# Places whose pixels are compared, beyond two for each result: upright, and turned.
_SPARE_PLACES, _SPARE_TURNED = 40, 8

# Patches of a turned query, in its first round and in its second.
_FEW, _MORE = 32, 256

# The first round takes its patches from a part of at most so many patches across.
_SCOUTED_SIDE = 6

# Each turn's best size goes into the second round, and so many others.
_SPARE_TRIALS = 3

# The cells that patches probe lie all over an index, and reading them is most of a search. Past this many vectors,
# each patch probes fewer, down to this share: a place needs only some of its votes.
_LARGE_INDEX, _LEAST_EFFORT = 4_000_000, 0.12


class Candidate(NamedTuple):
    proposal: Proposal
    plain: bool  # upright, and the best in its image at some size


class _Trial(NamedTuple):
    image: np.ndarray  # the query at one size
    turns: Sequence[int] = (0,)
    patches: int = 0  # in each turn, or 0 for all


@dataclass(frozen=True)
class _Proposing:
    descriptor: Descriptor
    count: int
    more: int = 0

    def _patches(self, trial: _Trial) -> tuple[Queries, tuple[np.ndarray, np.ndarray]]:
        """With the box and the turn of each."""
        if trial.patches:
            sparse = sparser(self.descriptor)
            sets = [some_patches(sparse, turned(trial.image, turn), trial.patches) for turn in trial.turns]
        else:
            dense = self.descriptor.searching().descriptor.with_settings(distance="euclidean")
            sets = [dense.describe(trial.image)]
        patches = PatchSet.joined(sets)
        return patches.queries(), (patches.boxes, np.repeat(trial.turns, patches.counts))

    def load(self, trials: Sequence[_Trial]) -> tuple[list[Queries], Any]:
        queries, places = zip(*map(self._patches, trials), strict=True)
        return [Queries(*map(np.concatenate, zip(*queries, strict=True)))], places

    def finish(self, found: list[Neighbours], context: Any) -> list[list[Proposal]]:
        results, start = [], 0
        for boxes, turns in context:
            hits = Neighbours(*(column[start : start + len(boxes)] for column in found[0]))
            # More patches also give more votes by chance.
            chance, start = math.sqrt(np.bincount(turns).max() + 50), start + len(boxes)
            proposed = proposals(hits, boxes, turns, self.descriptor, self.count, self.more)
            results.append([proposal._replace(votes=proposal.votes / chance) for proposal in proposed])
        return results


def _liveliest(image: np.ndarray, side: int) -> np.ndarray:
    """Of nine parts of at most this side, the one whose shades vary most."""
    tops, lefts = ({max(own - side, 0) * third // 2 for third in range(3)} for own in image.shape[:2])
    return max((image[y : y + side, x : x + side] for y in sorted(tops) for x in sorted(lefts)), key=np.var)


def _promising(sizes: Sequence[np.ndarray], scouted: Sequence[Sequence[Proposal]]) -> list[_Trial]:
    ranked = sorted((-one.votes, size, one.turn) for size, some in enumerate(scouted) for one in some)
    pairs = list(dict.fromkeys((size, turn) for _, size, turn in ranked))
    firsts = list({turn: (size, turn) for size, turn in reversed(pairs)}.values())
    others = [pair for pair in pairs if pair not in firsts][:_SPARE_TRIALS]
    return [_Trial(sizes[size], (turn,), _MORE) for size, turn in firsts + others]


def _add_new(places: dict[int, list[Candidate]], proposed: Sequence[Proposal], count: int) -> None:
    """The best `count` that are not nearly the same as one that is there."""
    for one in sorted(proposed, key=lambda one: -one.votes):
        known = [other.place for other, _ in places.get(one.image, ()) if other.turn == one.turn]
        if count and not any(is_near(place, one.place) for place in known):
            places.setdefault(one.image, []).append(Candidate(one, False))
            count -= 1


def candidates(
    job: Job, index: Searchable, sizes: Sequence[np.ndarray], k: int
) -> dict[int, list[Candidate]]:
    """By image: enough places for k results, from the query in these sizes."""
    descriptor, images = index.member.descriptor, min(k, len(index.model.images))
    count, neighbours = 2 * images + _SPARE_PLACES, min(max(_NEIGHBOURS, k // 4), 64)
    effort = np.clip(_LARGE_INDEX / sum(tier.distinct for tier in index.index.tiers), _LEAST_EFFORT, 1)
    request = Request(neighbours, few=True, effort=float(effort))

    def ask(trials: list[_Trial], count: int, more: int = 0) -> list[list[Proposal]]:
        searches, asker = [(index.index, request)], _Proposing(descriptor, count, more)
        # Trials reach many of the same cells, which a task reads once.
        tasks = min(job.runner.threads, len(trials))
        found = list(
            look_up(job, "match-patches", searches, asker, [trials[n::tasks] for n in range(tasks)], tasks)
        )
        return [found[n % tasks][n // tasks] for n in range(len(trials))]

    side = _SCOUTED_SIDE * descriptor.searching().least_side
    scouted = ask([_Trial(_liveliest(size, side), range(1, TURNS), _FEW) for size in sizes], 2 * TURNS)
    proposed = ask([*map(_Trial, sizes), *_promising(sizes, scouted)], count, min(2 * k, count + k))

    plain, further = list[Proposal](), list[Proposal]()
    for some in proposed[: len(sizes)]:
        firsts: dict[int, Proposal] = {}
        further += [one for one in some if firsts.setdefault(one.image, one) is not one]
        plain += firsts.values()
    places: dict[int, list[Candidate]] = {}
    for rank, one in enumerate(sorted(plain, key=lambda one: -one.votes)):
        if rank >= count and len(places) >= 2 * images:
            break
        places.setdefault(one.image, []).append(Candidate(one, True))
    _add_new(places, further, 2 * k)
    _add_new(places, [one for some in proposed[len(sizes) :] for one in some], 2 * k + _SPARE_TURNED)
    return places
