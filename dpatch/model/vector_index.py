"""A stored index of the user's own vectors. A row's number counts all rows ever added, and is never reused."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from dpatch.ann.index import Index
from dpatch.ann.tiers import Tier, describe_tiers
from dpatch.ann.vectors import Frame
from dpatch.data.manifest import Manifest
from dpatch.runtime.scratch import Temporary
from dpatch.settings import Settings
from dpatch.store.files import Store
from dpatch.store.records import as_typed
from dpatch.store.segments import Ref, Segment


class IndexManifest(Manifest, frozen=True, kw_only=True):
    options: dict[str, Any]
    classes: list[Any] | None  # by number
    frame: Frame
    tiers: list[Tier]
    ids: list[Ref] = []  # `rows`, rising, and the user's `ids` for them; none if those are the rows' numbers
    groups: list[Ref] = []  # whose notes hold the `names` of the groups, by number
    removed: Ref | None = None  # `rows` that the tiers still hold
    gone: Ref | None = None  # without `ids`: `rows` that `compact` has deleted
    next_row: int = 0  # 0 if that is the first tier's count
    retired: list[Ref] = []  # segments of earlier generations, kept for their readers
    change: str = ""  # digest of the last `add` or `remove`


@dataclass(frozen=True)
class VectorIndex:
    """One generation."""

    store: Store
    manifest: IndexManifest
    # For the last few sets of labels that were asked for: an index of their rows alone, and its folder.
    subsets: dict[tuple[int, ...], tuple[Index, Temporary]] = field(default_factory=dict, compare=False)

    @staticmethod
    def of(store: Store, plain: Any) -> "VectorIndex":
        return VectorIndex(store, as_typed(plain, IndexManifest))

    def __reduce__(self) -> tuple[Any, ...]:
        return VectorIndex, (self.store, self.manifest)

    def rows_in(self, ref: Ref | None) -> np.ndarray:
        return Segment(self.store, ref)["rows"] if ref else np.zeros(0, np.int64)

    @cached_property
    def index(self) -> Index:
        return Index(self.store, self.manifest.tiers, hidden=self.rows_in(self.manifest.removed))

    @property
    def settings(self) -> Settings:
        return Settings.of(self.manifest.options)

    @property
    def next_row(self) -> int:
        return self.manifest.next_row or self.manifest.tiers[0].count

    @property
    def dimensions(self) -> int:
        return len(self.manifest.frame.centre) - self.manifest.frame.metric.extra

    def __len__(self) -> int:
        return sum(tier.count for tier in self.manifest.tiers) - len(self.index.hidden)

    @cached_property
    def _table(self) -> tuple[np.ndarray, np.ndarray]:
        if not self.manifest.ids:
            rows = np.setdiff1d(
                np.arange(self.next_row), self.rows_in(self.manifest.gone), assume_unique=True
            )
            return rows, rows
        segments = [Segment(self.store, ref) for ref in self.manifest.ids]
        return np.concatenate([one["rows"] for one in segments]), np.concatenate(
            [one["ids"] for one in segments]
        )

    def living(self) -> tuple[np.ndarray, np.ndarray]:
        """The rows that are not removed, rising, and their ids."""
        rows, ids = self._table
        kept = ~np.isin(rows, self.index.hidden)
        return rows[kept], ids[kept]

    def ids_of(self, found: np.ndarray) -> np.ndarray:
        """Of rows, among which −1 stays."""
        if not self.manifest.ids:
            return found
        rows, ids = self._table
        places = found if len(rows) == self.next_row else np.searchsorted(rows, found)
        return np.where(found >= 0, ids[places], -1)

    @cached_property
    def group_names(self) -> list[Any] | None:
        names = [name for ref in self.manifest.groups for name in Segment(self.store, ref).notes["names"]]
        return names or None

    def facts(self) -> dict[str, Any]:
        own = {"metric": self.manifest.frame.metric.name, "vectors": len(self), "dimensions": self.dimensions}
        return describe_tiers(self.manifest.tiers) | own | {"removed_until_compacted": len(self.index.hidden)}
