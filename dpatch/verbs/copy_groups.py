"""From pairs of twins to groups of copies, each with the image to keep.

Likeness does not carry along a chain, and two images that share a crop are not the same. So a group grows
from the image to keep, and takes only images that show little beyond it and have not drifted from it.
"""

import heapq
import math
import os
from collections import defaultdict
from typing import NamedTuple

from dpatch.images.locations import is_url
from dpatch.results import CopyGroup, Duplicate
from dpatch.verbs.twins import Look, Twin

# An image is a crop if its twin has this much more of its own beyond it than it has beyond the twin.
_CROPPED = 0.02

# Along the way from the image to keep, a copy may gain this share of its own, and drift as far as so many
# of the least similar pairs.
_MOST_LOST, _MOST_DRIFT = 0.2, 2

# One for each part of a rank.
_REASONS = (
    "it is in the model",
    "it is not a crop",
    "it has no added border",
    "it has the most pixels",
    "its file is the largest",
    "it comes first by path",
)


class Node(NamedTuple):
    held: bool  # by the model
    path: str
    row: int


class _Link(NamedTuple):
    similarity: float
    lost: float  # the share of the image at its end that the one at its start does not show


def _file_size(path: str) -> int:
    """0 if it is not on this disk. A symbolic link has its own size, and so ranks below its target."""
    try:
        return os.lstat(path).st_size
    except (OSError, ValueError):
        return 0


def _file_of(node: Node) -> str | Node:
    """The same for all paths that delete one file. An array is no file."""
    if os.path.lexists(node.path):
        folder, name = os.path.split(node.path)
        return os.path.join(os.path.realpath(folder), name)
    return node.path if is_url(node.path) or os.sep in node.path else node


class Copies:
    """The images that have a twin of at least the similarity `least`."""

    def __init__(self, least: float) -> None:
        self.looks: dict[Node, Look] = {}
        self._links: defaultdict[Node, dict[Node, _Link]] = defaultdict(dict)
        self._crops, self._bordered = set[Node](), set[Node]()
        self._most_drift = _MOST_DRIFT * math.acos(least)

    def link(self, asked: Node, found: Node, twin: Twin) -> None:
        """A pair is often found from both ends, and the better fit counts."""
        nodes, (similarity, beyond) = (asked, found), twin.likeness
        for side, (node, other) in enumerate([nodes, nodes[::-1]]):
            self.looks.setdefault(node, twin.looks[side])
            if similarity > self._links[node].get(other, _Link(-1, 0)).similarity:
                self._links[node][other] = _Link(similarity, beyond[1 - side].lost)
            if asked.held and beyond[1 - side].lost > beyond[side].lost + _CROPPED:
                self._crops.add(node)
            if asked.held and beyond[side].border:
                self._bordered.add(node)

    def drop_repeated_files(self) -> list[str]:
        """A file that was given twice is no copy of itself. Returns the other images that the model holds."""
        firsts, shared = dict[str | Node, Node](), []
        for node in sorted(self.looks, key=lambda node: (not node.held, node.row)):
            if (first := firsts.setdefault(_file_of(node), node)) != node:
                shared += [node.path] * (first.held and not node.held)
                for other in self._links.pop(node):
                    del self._links[other][node]
                del self.looks[node]
        return shared

    def _rank(self, node: Node) -> tuple[object, ...]:
        """The lowest is kept."""
        flaws = not node.held, node in self._crops, node in self._bordered
        return *flaws, -math.prod(self.looks[node].size), -_file_size(node.path), node

    def _reached(self, keep: Node, taken: dict[Node, Node]) -> dict[Node, Node]:
        """The model's images that are copies of `keep` and not yet taken, each with the one it was reached by."""
        reached, waiting = dict[Node, Node](), [(0.0, keep, keep)]
        while waiting:
            spent, node, by = heapq.heappop(waiting)
            if node in reached:
                continue
            reached[node] = by
            for other, link in self._links[node].items():
                cost = spent + max(math.acos(link.similarity) / self._most_drift, link.lost / _MOST_LOST)
                if cost <= 1 and other.held and other not in taken:
                    heapq.heappush(waiting, (cost, other, node))
        return reached

    def groups(self) -> list[CopyGroup]:
        """An image that the model does not hold joins the group of its most similar twin."""
        ranks = {node: self._rank(node) for node in self.looks if self._links[node]}
        keeps, twins = dict[Node, Node](), dict[Node, Node]()
        members: defaultdict[Node, list[Node]] = defaultdict(list)
        for node in sorted(ranks, key=ranks.__getitem__):
            if not node.held:
                twins[node] = max(self._links[node].items(), key=lambda link: link[1].similarity)[0]
                keeps[node] = keeps[twins[node]]
            elif node not in keeps:
                twins |= (reached := self._reached(node, keeps))
                keeps |= dict.fromkeys(reached, node)
            members[keeps[node]].append(node)

        def pair(copy: Node) -> Duplicate:
            original = keeps[copy] if keeps[copy] in self._links[copy] else twins[copy]
            return Duplicate(copy.path, original.path, self._links[copy][original].similarity, copy.held)

        def group(keep: Node, *copies: Node) -> CopyGroup:
            parts = zip(_REASONS, ranks[keep], ranks[copies[0]], strict=True)
            reason = next(reason for reason, own, second in parts if own != second)
            return CopyGroup(keep.path, reason, [pair(copy) for copy in copies])

        groups = [group(*some) for some in members.values() if len(some) > 1]
        return sorted(groups, key=lambda one: min((pair.held, -pair.similarity) for pair in one.copies))
