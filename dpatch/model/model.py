"""A stored model: its images, and one member for each recipe that it combines."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NotRequired, TypedDict

import numpy as np

from dpatch.ann.lookup import Index, Tier
from dpatch.data.image_shards import Collection
from dpatch.data.ingest import Preparation
from dpatch.errors import StoreError
from dpatch.rules.loglinear import log_softmax
from dpatch.settings import Settings, checked
from dpatch.store.files import Location, Store
from dpatch.store.manifest import Manifest, read_manifest
from dpatch.store.segments import Ref


class HistogramShard(TypedDict):
    rows: Ref
    count: int
    entries: int  # stored values


class Member(TypedDict):
    settings: dict[str, Any]
    projection: Ref
    patches: float  # per image, on average
    gain: NotRequired[float]  # of its scores, in a calibrated model

    # The voting rules.
    tiers: NotRequired[list[Tier]]
    variance: NotRequired[float]  # σ²
    kernel_width: NotRequired[float]  # λ; 0 for direct voting

    # The histogram rules.
    codebook: NotRequired[Ref]
    histograms: NotRequired[list[HistogramShard]]
    linear: NotRequired[Ref]
    prior_variance: NotRequired[float]
    passes: NotRequired[int]
    converged: NotRequired[bool]


@dataclass(frozen=True)
class Model:
    """One generation. Classes keep their numbers for life, so `record["classes"]` may list some that are gone."""

    store: Store
    record: Manifest
    overrides: Mapping[str, Any] = field(default_factory=dict)

    @staticmethod
    def open(location: Location) -> "Model":
        store = Store.at(location)
        return Model(store, read_manifest(store, "model"))

    @cached_property
    def settings(self) -> Settings:
        return Settings.of(self.record["settings"])

    @property
    def members(self) -> list[Member]:
        return self.record["members"]

    @property
    def preparation(self) -> Preparation:
        return Preparation(replace(self.settings, **self.overrides), self.record["ranges"])

    def reading(self, options: Mapping[str, Any]) -> "Model":
        """The same model, reading new files with the `value_range` and `frames` among the options."""
        own = {name: options.get(name) for name in ("value_range", "frames")}
        return replace(self, overrides=checked(own))

    @cached_property
    def columns(self) -> list[int]:
        """The numbers of the classes that have images, in the order of their labels."""
        return sorted(
            np.flatnonzero(self.record["class_sizes"]).tolist(), key=self.record["classes"].__getitem__
        )

    @property
    def classes(self) -> list[Any]:
        return [self.record["classes"][number] for number in self.columns]

    @property
    def removed(self) -> np.ndarray:
        return np.array(self.record["removed"], np.int64)

    def index(self, member: Member) -> Index:
        return Index(self.store, member["tiers"], self.removed)

    def collection(self) -> Collection:
        if not self.record["images"]:
            raise StoreError(f"{self.store} was exported without its images; use the model that it came from")
        return Collection(self.store, self.record["images"], self.record["key"], self.record["removed"])

    def combined(self, scores: Sequence[np.ndarray]) -> np.ndarray:
        """The model's score (images, `classes`), from each member's for all class numbers."""
        weighted = [member.get("gain", 1.0) * own for member, own in zip(self.members, scores, strict=True)]
        return np.sum(weighted, axis=0).take(self.columns, axis=1)

    def probabilities(self, scores: np.ndarray) -> np.ndarray:
        """From the `combined` scores. Those of uncalibrated voting are posteriors already."""
        if self.settings.votes and "gain" not in self.members[0]:
            scores = np.where(scores.sum(axis=1, keepdims=True) > 0, scores, 1.0)
            return scores / scores.sum(axis=1, keepdims=True)
        return np.exp(log_softmax(scores))
