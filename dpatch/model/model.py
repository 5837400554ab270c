"""A stored model: its images, and one member for each recipe that it combines."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from dpatch.data.image_shards import Collection
from dpatch.data.ingest import Preparation
from dpatch.data.manifest import ImageManifest
from dpatch.data.tiling import USUAL_TILE, Tiling
from dpatch.describe import descriptor_type
from dpatch.errors import InputError, StoreError
from dpatch.heads import head_type
from dpatch.heads.scoring import Member
from dpatch.rules.loglinear import log_softmax
from dpatch.rules.novelty import GoodScores
from dpatch.runtime.cache import opened
from dpatch.settings import READ_WITH, Settings, checked
from dpatch.store.files import Location, Store
from dpatch.store.manifest import read_manifest
from dpatch.store.records import Record, as_plain, as_typed
from dpatch.store.segments import Ref


def sides_of(shapes: np.ndarray) -> list[int]:
    return np.quantile(shapes.min(axis=1), (0, 0.5, 1), method="higher").tolist()


class MemberRecord(Record, frozen=True):
    """The settings name the types of the two states."""

    settings: dict[str, Any]
    descriptor: dict[str, Any]
    head: dict[str, Any]
    patches: float
    gain: float | None = None

    @staticmethod
    def of(member: Member) -> "MemberRecord":
        states = as_plain(member.descriptor.state), as_plain(member.head.state)
        return MemberRecord(member.head.settings.stored(), *states, member.patches, member.gain)


class ModelManifest(ImageManifest, frozen=True, kw_only=True):
    written_by: str
    settings: dict[str, Any]
    class_sizes: list[int]
    next_id: int
    members: list[MemberRecord] = []
    search: MemberRecord | None = None  # serves search and audit, if no member does
    offsets: list[float] = []  # added to the first classes' scores
    group_key: str = ""  # conceals the names of groups
    choice: list[str] = []  # the reasons of the preset `auto`
    clips: bool = True  # whether its images' values end at their range
    kinds: MemberRecord | None = None  # serves search for the same kind of region
    sides: list[
        int
    ] = []  # the least, the usual and the greatest shorter side of its images or tiles, as read
    labels_wholes: bool = False  # whether it was trained on tiles with one label for each of their images
    retired: list[Ref] = []  # segments of earlier generations, kept for their readers
    change: str = ""  # digest of the last `add` or `remove`


@dataclass(frozen=True)
class Model:
    """One generation. Classes keep their numbers for life, so the manifest may list some that are gone."""

    store: Store
    manifest: ModelManifest
    overrides: Mapping[str, Any] = field(default_factory=dict)

    @staticmethod
    def open(location: Location) -> "Model":
        store = Store.at(location)
        return Model.of(store, read_manifest(store, "model"))

    @staticmethod
    def of(store: Store, plain: Any) -> "Model":
        return Model(store, as_typed(plain, ModelManifest))

    @cached_property
    def settings(self) -> Settings:
        return Settings.of(self.manifest.settings)

    def member(self, record: MemberRecord) -> Member:
        settings = Settings.of(record.settings)
        describer, head = descriptor_type(settings), head_type(settings.rule)
        classes, tombstones = len(self.manifest.classes), np.array(self.manifest.removed, np.int64)
        return Member(
            describer(self.store, settings, as_typed(record.descriptor, describer.State)),
            head(self.store, settings, classes, as_typed(record.head, head.State), tombstones),
            record.patches,
            record.gain,
        )

    @cached_property
    def members(self) -> list[Member]:
        return [self.member(record) for record in self.manifest.members]

    @property
    def first_member(self) -> Member:
        """Of a model that is for search alone, the one that serves that."""
        return (
            self.member(self.manifest.search)
            if self.manifest.search and not self.members
            else self.members[0]
        )

    @property
    def detects(self) -> bool:
        return self.settings.task == "anomaly"

    @property
    def classifies(self) -> bool:
        return bool(self.manifest.members) and not self.detects

    @property
    def samples(self) -> str:
        """What it holds, in a word."""
        return "tiles" if self.settings.tile else "images"

    @property
    def false_alarms(self) -> float:
        return self.overrides.get("false_alarms", self.settings.false_alarms)

    @property
    def good_scores(self) -> GoodScores:
        return self.members[0].head.good_scores()

    @property
    def whole_scores(self) -> GoodScores:
        return self.members[0].head.good_scores(wholes=True)

    @property
    def judges_wholes(self) -> bool:
        """Whether its training gives a decision for a whole tiled image a meaning."""
        return (
            len(self.whole_scores.ids) < len(self.good_scores.ids)
            if self.detects
            else self.manifest.labels_wholes
        )

    def require_detector(self) -> None:
        if not self.detects:
            raise StoreError(
                f"{self.store} does not find anomalies; make a detector with `dpatch fit --task anomaly`"
            )

    def require_classifier(self) -> None:
        if self.detects:
            raise StoreError(
                f"{self.store} finds anomalies, and has no classes; make a classifier with `dpatch fit`"
            )
        if not self.members:
            raise StoreError(f"{self.store} is for search alone; make a classifier with `dpatch fit`")

    @property
    def preparation(self) -> Preparation:
        return Preparation(
            replace(self.settings, **self.overrides), self.manifest.ranges, self.manifest.clips
        )

    @cached_property
    def sides(self) -> list[int]:
        """Empty if they are not known."""
        if self.manifest.sides or not self.manifest.images:
            return self.manifest.sides
        some = self.manifest.images[:: -(-len(self.manifest.images) // 16)]
        return sides_of(np.concatenate([opened(self.store, shard["pixels"])["sizes"] for shard in some]))

    @property
    def tiling(self) -> Tiling:
        """A new `downsample` holds whatever the files say of their scale."""
        settings = self.preparation.settings
        if "downsample" in self.overrides and "mpp" not in self.overrides:
            settings = replace(settings, mpp=None)
        usual = self.settings.tile or (self.sides or [0, USUAL_TILE])[1]
        return Tiling.of(settings, int(np.clip(usual, 8, 2048)))

    def reading(self, options: Mapping[str, Any]) -> "Model":
        """The same model, with those of the options that say how files are read, and `false_alarms`."""
        overrides = checked({name: options.get(name) for name in (*READ_WITH, "false_alarms")})
        if not self.detects and "false_alarms" in overrides:
            raise InputError(
                f"{self.store} does not find anomalies, so it has no false alarms; leave that out"
            )
        return replace(self, overrides=overrides)

    @cached_property
    def columns(self) -> list[int]:
        """The numbers of the classes that have images, in the order of their labels."""
        return sorted(
            np.flatnonzero(self.manifest.class_sizes).tolist(), key=self.manifest.classes.__getitem__
        )

    @property
    def classes(self) -> list[Any]:
        return [self.manifest.classes[number] for number in self.columns]

    def known_as(self, labels: Iterable[Any]) -> list[Any]:
        """Each label as the class that it means, if there is one: files label with text, and arrays with numbers."""
        known = [label for label in self.manifest.classes if label is not None]
        spellings = {str(label): label for label in known} | {label: label for label in known}

        def meant(label: Any) -> Any:
            whole = int(label) if isinstance(label, float) and label.is_integer() else label
            return spellings.get(label, spellings.get(str(label), spellings.get(str(whole), label)))

        return list(map(meant, labels))

    @property
    def living_classes(self) -> list[Any]:
        """By number, with None for those that have no image."""
        pairs = zip(self.manifest.classes, self.manifest.class_sizes, strict=True)
        return [label if size else None for label, size in pairs]

    def require_images(self) -> None:
        if not self.manifest.images:
            raise StoreError(f"{self.store} was exported without its images; use the model that it came from")

    @cached_property
    def images(self) -> Collection:
        self.require_images()
        return self.manifest.collection(self.store)

    @cached_property
    def offsets(self) -> np.ndarray:
        """Of the `classes`."""
        return np.pad(self.manifest.offsets, (0, len(self.manifest.classes)))[self.columns]

    @property
    def group_key(self) -> str:
        return self.manifest.group_key or self.manifest.key

    def combined(self, scores: Sequence[np.ndarray]) -> np.ndarray:
        """The model's score (images, `classes`), from each member's for all class numbers."""
        weighted = [member.weight * one for member, one in zip(self.members, scores, strict=True)]
        return np.sum(weighted, axis=0).take(self.columns, axis=1) + self.offsets

    def probabilities(self, scores: np.ndarray) -> np.ndarray:
        """From the `combined` scores, which may be posteriors already."""
        if self.members[0].head.votes and self.members[0].gain is None:
            scores = np.where(scores.sum(axis=1, keepdims=True) > 0, scores, 1.0)
            return scores / scores.sum(axis=1, keepdims=True)
        return np.exp(log_softmax(scores))
