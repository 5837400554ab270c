"""What a search and an audit find."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, overload

import numpy as np

from dpatch.results.regions import Region, columns


class Match(NamedTuple):
    region: Region
    similarity: float  # of the query and the region, up to 1
    scale: float  # pixels of the region for each pixel of the query
    mirrored: bool = False  # the region shows the query with left and right swapped,
    turned: int = 0  # and then turned anticlockwise by 0, 90, 180 or 270 degrees

    @property
    def path(self) -> str:
        return self.region.path

    @property
    def pose(self) -> str:
        """In words; empty if it lies as the query does."""
        return ", ".join(["mirrored"] * self.mirrored + [f"turned {self.turned}°"] * bool(self.turned))

    def summary(self) -> dict[str, Any]:
        return self.region.summary() | {
            "scale": round(self.scale, 3),
            "similarity": round(self.similarity, 4),
            "mirrored": self.mirrored,
            "turned": self.turned,
        }


@dataclass(frozen=True)
class Matches(Sequence[Match]):
    """The best first."""

    query: Region
    found: list[Match]

    def __len__(self) -> int:
        return len(self.found)

    def __iter__(self) -> Iterator[Match]:
        return iter(self.found)

    @overload
    def __getitem__(self, rank: int) -> Match: ...
    @overload
    def __getitem__(self, rank: slice) -> list[Match]: ...
    def __getitem__(self, rank: int | slice) -> Match | list[Match]:
        return self.found[rank]

    def summary(self) -> list[dict[str, Any]]:
        return [match.summary() for match in self]

    def to_xarray(self) -> Any:
        import xarray

        names = ("path", "label", "x", "y", "width", "height", "scale", "similarity", "mirrored", "turned")
        return xarray.Dataset(columns("match", self.summary(), names), attrs={"query": self.query.path})


class Duplicate(NamedTuple):
    path: str  # a copy, and never an image to keep
    original: str  # an image of the model: the one to keep, unless `path` only matched another copy of that
    similarity: float
    held: bool  # `path` too is in the model


class CopyGroup(NamedTuple):
    keep: str  # an image of the model
    reason: str  # why that one
    copies: list[Duplicate]  # one for each other member

    @property
    def members(self) -> list[str]:
        return [self.keep, *(copy.path for copy in self.copies)]

    def summary(self) -> dict[str, Any]:
        return {"members": self.members, "keep": self.keep, "reason": self.reason}


class Suspect(NamedTuple):
    """A training image whose patches, looked up in all other images, vote for another class."""

    path: str
    label: Any
    voted: Any
    votes: float  # the share for `voted`
    own_votes: float  # the share for `label`


@dataclass(frozen=True)
class Audit:
    images: int  # in the model
    compared: int  # other images
    threshold: float  # the least similarity of a duplicate
    groups: list[CopyGroup]  # those with other images first, and then the most similar first
    suspects: list[Suspect] | None  # the most doubtful first; None unless the images have classes
    unreadable: list[tuple[str, str]]
    # Of all groups and the first suspects, by path and `held`.
    pictures: Mapping[tuple[str, bool], np.ndarray] = field(repr=False)
    classes: Sequence[Any] = field(
        default=(), repr=False
    )  # the model's, whose places give them their colours
    shared: Sequence[str] = ()  # other images that are the model's own files, and so no copies to delete

    @property
    def duplicates(self) -> list[Duplicate]:
        """Those of other images first, and then the most similar first."""
        pairs = (pair for group in self.groups for pair in group.copies)
        return sorted(pairs, key=lambda pair: (pair.held, -pair.similarity))

    def summary(self) -> dict[str, Any]:
        return {
            "images": self.images,
            "compared": self.compared,
            "threshold": self.threshold,
            "groups": [group.summary() for group in self.groups],
            "duplicates": [pair._asdict() for pair in self.duplicates],
            "shared": list(self.shared),
            "suspects": [suspect._asdict() for suspect in self.suspects or ()],
            "unreadable": self.unreadable,
        }

    def to_xarray(self) -> Any:
        import xarray

        summary = self.summary()
        pairs = columns("pair", summary["duplicates"], Duplicate._fields)
        pairs["duplicate"] = pairs.pop("path")
        keeps = {pair: group.keep for group in self.groups for pair in group.copies}
        pairs["keep"] = ("pair", [keeps[pair] for pair in self.duplicates])
        return xarray.Dataset(pairs | columns("suspect", summary["suspects"], Suspect._fields))
