"""The nearest vectors found so far for each query, ordered by distance and then by id."""

from typing import NamedTuple

import numpy as np

from dpatch.kernels.blocks import ID, LABEL
from dpatch.kernels.jit import compiled, inlined, plain


class Shortlist(NamedTuple):
    """Hits within one set of cells. Unused places have distance inf and slot −1."""

    distances: np.ndarray  # (queries, k) float32, squared
    slots: np.ndarray  # (queries, k) int32
    labels: np.ndarray  # (queries, k) int32 if a label is listed only once, else (queries, 0)

    @staticmethod
    def empty(queries: int, k: int, per_class: bool = False) -> "Shortlist":
        slots, labels = (np.full((queries, width), -1, np.int32) for width in (k, k * per_class))
        return Shortlist(np.full((queries, k), np.inf, np.float32), slots, labels)


class Neighbours(NamedTuple):
    """Hits by their ids, which mean the same in every shard. Unused places have inf, −1 and −1."""

    distances: np.ndarray  # (queries, k) float32, squared
    ids: np.ndarray  # (queries, k) int64
    labels: np.ndarray  # (queries, k) int32

    @staticmethod
    def empty(queries: int, k: int) -> "Neighbours":
        distances, labels, _ = Shortlist.empty(queries, k)
        return Neighbours(distances, np.full((queries, k), -1, np.int64), labels)

    @staticmethod
    def of(found: Shortlist, tags: np.ndarray) -> "Neighbours":
        return Neighbours(found.distances, *_look_up(found.slots, tags))

    def merge(self, rows: np.ndarray, other: "Neighbours", per_class: bool) -> None:
        """Take the hits `other` into the given rows. With `per_class`, a label keeps only its best."""
        classes = max(self.labels[rows].max(initial=0), other.labels.max(initial=0)) + 1 if per_class else 0
        theirs = (plain(other.distances), plain(other.ids, np.int64), plain(other.labels, np.int32))
        _merge(self, plain(rows, np.int64), Neighbours(*theirs), int(classes))


@compiled
def _look_up(slots: np.ndarray, tags: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    ids, labels = np.empty(slots.shape, np.int64), np.empty(slots.shape, np.int32)
    for q in range(slots.shape[0]):
        for j in range(slots.shape[1]):
            slot = slots[q, j]
            ids[q, j] = tags[slot, ID] if slot >= 0 else -1
            labels[q, j] = tags[slot, LABEL] if slot >= 0 else -1
    return ids, labels


@inlined
def place_of(labels: np.ndarray, q: int, label: int) -> np.int32:
    """The place that a label has on the list of query q; else the first free one, or the last."""
    place = last = np.int32(labels.shape[1] - 1)
    for j in range(labels.shape[1]):
        place = min(place, np.int32(j) if (labels[q, j] == np.int32(label)) | (labels[q, j] < 0) else last)
    return place


@inlined
def offer(found: Shortlist, q: int, distance: float, slot: int, tags: np.ndarray) -> None:
    """List `slot` for query q, in order, if it beats the last hit, or the one of its label. That one drops out."""
    distances, slots, labels = found
    per_class, place, label = labels.shape[1] > 0, distances.shape[1] - 1, 0
    if distance > distances[q, -1]:
        return
    if per_class:
        label = tags[slot, LABEL]
        place = place_of(labels, q, label)
    j = place + 1
    while j > 0:
        ahead = np.uint64(j - 1)
        rival = distances[q, ahead]
        if distance > rival or (distance == rival and tags[slot, ID] >= tags[slots[q, ahead], ID]):
            break
        if j <= place:
            _put(found, q, np.uint64(j), rival, slots[q, ahead], labels[q, ahead] if per_class else 0)
        j -= 1
    if j <= place:
        _put(found, q, np.uint64(j), distance, slot, label)


@inlined
def _put(found: Shortlist, q: int, place: int, distance: float, slot: int, label: int) -> None:
    found.distances[q, place], found.slots[q, place] = distance, slot
    if found.labels.shape[1]:
        found.labels[q, place] = label


@compiled
def _merge(into: Neighbours, rows: np.ndarray, other: Neighbours, classes: int) -> None:
    k = into.ids.shape[1]
    distances, ids, labels = np.empty(k, np.float32), np.empty(k, np.int64), np.empty(k, np.int32)
    seen_by = np.zeros(classes, np.int64)
    for i in range(len(rows)):
        q, ours, theirs, used = rows[i], 0, 0, 0
        if other.distances[i, 0] > into.distances[q, -1]:
            continue
        if into.distances[q, 0] == np.inf:
            for j in range(k):
                into.distances[q, j], into.ids[q, j] = other.distances[i, j], other.ids[i, j]
                into.labels[q, j] = other.labels[i, j]
            continue
        while used < k:
            mine = into.distances[q, ours] if ours < k else np.inf
            yours = other.distances[i, theirs] if theirs < k else np.inf
            if mine == np.inf and yours == np.inf:
                break
            if mine < yours or (mine == yours and into.ids[q, ours] <= other.ids[i, theirs]):
                distances[used], ids[used], labels[used] = mine, into.ids[q, ours], into.labels[q, ours]
                ours += 1
            else:
                distances[used], ids[used], labels[used] = (
                    yours,
                    other.ids[i, theirs],
                    other.labels[i, theirs],
                )
                theirs += 1
            if classes:
                if seen_by[labels[used]] == i + 1:
                    continue
                seen_by[labels[used]] = i + 1
            used += 1
        for j in range(used):
            into.distances[q, j], into.ids[q, j], into.labels[q, j] = distances[j], ids[j], labels[j]
