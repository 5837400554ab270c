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

    @property
    def path(self) -> str:
        return self.region.path

    def summary(self) -> dict[str, Any]:
        return self.region.summary() | {
            "scale": round(self.scale, 3),
            "similarity": round(self.similarity, 4),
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

        names = ("path", "label", "x", "y", "width", "height", "scale", "similarity")
        return xarray.Dataset(columns("match", self.summary(), names), attrs={"query": self.query.path})


class Duplicate(NamedTuple):
    path: str
    original: str  # an image of the model
    similarity: float
    held: bool  # `path` too is in the model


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
    duplicates: list[Duplicate]  # those of other images first, and then the most similar first
    suspects: list[Suspect] | None  # the most doubtful first; None unless the images have classes
    unreadable: list[tuple[str, str]]
    pictures: Mapping[tuple[str, bool], np.ndarray] = field(
        repr=False
    )  # of the first few, by path and `held`
    classes: Sequence[Any] = field(
        default=(), repr=False
    )  # the model's, whose places give them their colours

    def summary(self) -> dict[str, Any]:
        return {
            "images": self.images,
            "compared": self.compared,
            "threshold": self.threshold,
            "duplicates": [pair._asdict() for pair in self.duplicates],
            "suspects": [suspect._asdict() for suspect in self.suspects or ()],
            "unreadable": self.unreadable,
        }

    def to_xarray(self) -> Any:
        import xarray

        summary = self.summary()
        pairs = columns("pair", summary["duplicates"], Duplicate._fields)
        pairs["duplicate"] = pairs.pop("path")
        return xarray.Dataset(pairs | columns("suspect", summary["suspects"], Suspect._fields))
