"""Equal vectors of one class are stored and scanned once. The rows that share such a vector are its *owners*."""

from typing import NamedTuple

import numpy as np

from dpatch.kernels.blocks import GROUP, ID, LABEL
from dpatch.kernels.jit import compiled, plain
from dpatch.kernels.shortlist import Neighbours

# The group of a vector whose owners lie in several, so that no query skips it.
SEVERAL = -2

# A table of owners has the columns of tags, with the vector's row or slot in place of the label.
PLACE = LABEL


class Distinct(NamedTuple):
    vectors: np.ndarray
    tags: np.ndarray  # of each vector's first owner
    copies: np.ndarray  # (further owners, 3), by rising place

    @staticmethod
    def of(
        vectors: np.ndarray, tags: np.ndarray, firsts: np.ndarray, copies: np.ndarray | None = None
    ) -> "Distinct":
        """`firsts` come from `first_equal`. The rows may have `copies` already."""
        kept = firsts == np.arange(len(firsts))
        copies = np.zeros((0, 3), np.int64) if copies is None else copies
        if kept.all():
            return Distinct(vectors, tags, copies)
        rows, places = np.flatnonzero(~kept), (np.cumsum(kept) - 1)[firsts]
        owners = np.concatenate([copies, tags[rows]])
        owners[:, PLACE] = places[np.concatenate([copies[:, PLACE], rows])]
        return Distinct(vectors[kept], tags[kept], owners[np.argsort(owners[:, PLACE], kind="stable")])

    def once_in_each_group(self) -> "Distinct":
        """For rows that came group by group."""
        places, groups = self.copies[:, PLACE], self.copies[:, GROUP]
        before = np.where(np.diff(places, prepend=-1) == 0, np.roll(groups, 1), self.tags[places, GROUP])
        return self._replace(copies=self.copies[groups != before])

    def take(self, rows: np.ndarray) -> "Distinct":
        places = np.full(len(self.tags), -1)
        places[rows] = np.arange(len(rows))
        copies = self.copies[places[self.copies[:, PLACE]] >= 0]
        copies[:, PLACE] = places[copies[:, PLACE]]
        order = np.argsort(copies[:, PLACE], kind="stable")
        return Distinct(self.vectors.take(rows, axis=0), self.tags.take(rows, axis=0), copies[order])

    def owners(self, slots: np.ndarray) -> np.ndarray:
        """All owners of the vectors that have several, by slot and id, given each row's slot."""
        shared = np.unique(self.copies[:, PLACE])
        owners = np.concatenate([self.tags[shared], self.copies])
        owners[:, PLACE] = slots[np.concatenate([shared, self.copies[:, PLACE]])]
        return owners[np.lexsort((owners[:, ID], owners[:, PLACE]))]


def first_equal(vectors: np.ndarray, labels: np.ndarray | None = None) -> np.ndarray:
    """For each row, the first that has the same values, and the same label."""
    labels = np.zeros(len(vectors), np.int64) if labels is None else plain(labels, np.int64)
    return _first_equal(plain(vectors).view(np.uint32), labels)


@compiled
def _first_equal(words: np.ndarray, labels: np.ndarray) -> np.ndarray:
    size, minus_zero = 2, np.uint32(2**31)
    while size < 2 * len(words):
        size *= 2
    table, firsts = np.full(size, -1, np.int32), np.empty(len(words), np.int64)
    factors = np.empty(words.shape[1], np.uint64)
    for d in range(len(factors)):
        mixed = np.uint64(d + 1) * np.uint64(0x9E3779B97F4A7C15)
        factors[d] = (mixed ^ mixed >> np.uint64(31)) * np.uint64(0x94D049BB133111EB) >> np.uint64(
            16
        ) | np.uint64(1)
    for row in range(len(words)):
        code = np.uint64(labels[row])
        for d in range(len(factors)):
            code += np.uint64(words[row, d] if words[row, d] != minus_zero else np.uint32(0)) * factors[d]
        code = (code ^ code >> np.uint64(32)) * np.uint64(0xBF58476D1CE4E5B9)
        place = np.int64(code >> np.uint64(32)) & (size - 1)
        while table[place] >= 0:
            other, same = table[place], labels[table[place]] == labels[row]
            for d in range(words.shape[1]):
                same = same and (
                    words[other, d] == words[row, d] or (words[other, d] | words[row, d]) == minus_zero
                )
                if not same:
                    break
            if same:
                break
            place = (place + 1) & (size - 1)
        if table[place] < 0:
            table[place] = row
        firsts[row] = table[place]
    return firsts


class Owners:
    """Of one shard's vectors that have several."""

    def __init__(self, owners: np.ndarray) -> None:
        """By slot and id. One with the id −1 is hidden."""
        self._slots, visible = np.unique(owners[:, PLACE]), owners[owners[:, ID] >= 0]
        self._offsets = np.append(np.searchsorted(visible[:, PLACE], self._slots), len(visible))
        self._ids, self._groups = plain(visible[:, ID], np.int64), plain(visible[:, GROUP], np.int64)
        self._tags = np.full((len(self._slots), 2), -1)
        if len(living := np.flatnonzero(np.diff(self._offsets))):
            firsts = self._offsets[living]
            least, most = (way.reduceat(self._groups, firsts) for way in (np.minimum, np.maximum))
            self._tags[living] = np.c_[self._ids[firsts], np.where(least == most, least, SEVERAL)]
        self.nbytes = 16 * len(visible) + 32 * len(self._slots)

    def retag(self, tags: np.ndarray, start: int) -> None:
        """Let the tags of the slots from `start` on stand for all their owners."""
        first, last = np.searchsorted(self._slots, [start, start + len(tags)])
        rows = self._slots[first:last] - start
        tags[rows, ID], tags[rows, GROUP] = self._tags[first:last].T

    def expand(self, found: Neighbours, slots: np.ndarray, skip: np.ndarray, per_class: bool) -> None:
        """List the owners of the hits in their place: those outside a query's group, and one for a class."""
        _expand(found, slots, skip, per_class, self._slots, self._offsets, self._ids, self._groups)


@compiled
def _expand(
    found: Neighbours,
    slots: np.ndarray,
    skip: np.ndarray,
    per_class: bool,
    shared: np.ndarray,
    offsets: np.ndarray,
    ids: np.ndarray,
    groups: np.ndarray,
) -> None:
    k = slots.shape[1]
    distances, firsts, labels = np.empty(k, np.float32), np.empty(k, np.int64), np.empty(k, np.int32)
    for q in range(len(slots)):
        used = 0
        for j in range(k):
            distances[j], firsts[j], labels[j] = found.distances[q, j], found.ids[q, j], found.labels[q, j]
        for j in range(k):
            if slots[q, j] < 0:
                break
            at, high = 0, len(shared)
            while at < high:
                middle = (at + high) // 2
                at, high = (middle + 1, high) if shared[middle] < slots[q, j] else (at, middle)
            if at == len(shared) or shared[at] != slots[q, j]:
                used = max(_insert(found, q, used, distances[j], firsts[j], labels[j]), used)
                continue
            for owner in range(offsets[at], offsets[at + 1]):
                if skip[q] < 0 or groups[owner] != skip[q]:
                    length = _insert(found, q, used, distances[j], ids[owner], labels[j])
                    used = max(length, used)
                    if per_class or not length:
                        break


@compiled
def _insert(found: Neighbours, q: int, used: int, distance: float, id: int, label: int) -> int:
    """Into the first `used` hits, of which none is further. Returns their new number, or 0 if it has no place."""
    k, j = found.ids.shape[1], used
    while j > 0 and found.distances[q, j - 1] == distance and found.ids[q, j - 1] > id:
        if j < k:
            found.distances[q, j], found.ids[q, j] = distance, found.ids[q, j - 1]
            found.labels[q, j] = found.labels[q, j - 1]
        j -= 1
    if j == k:
        return 0
    found.distances[q, j], found.ids[q, j], found.labels[q, j] = distance, id, label
    return min(used + 1, k)
