"""Some of the images of one source or several, as a source."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dpatch.data.given import open_source
from dpatch.data.label_spellings import unified
from dpatch.data.references import Tile
from dpatch.data.sources import Decoded, Part, Source
from dpatch.errors import InputError
from dpatch.images import TableOptions


@dataclass(frozen=True)
class Parts:
    parts: list[Part]

    def pictures(self, frames: str) -> Iterator[Decoded]:
        return itertools.chain.from_iterable(part.pictures(frames) for part in self.parts)


@dataclass
class _Selection(Source):
    sources: Sequence[Source]
    picks: np.ndarray  # (images, 2): the source, and the row in it

    def part(self, rows: np.ndarray) -> Part:
        picks = self.picks[rows]
        runs = np.split(picks, np.flatnonzero(np.diff(picks[:, 0])) + 1)
        return Parts([self.sources[run[0, 0]].part(run[:, 1]) for run in runs if len(run)])

    def original(self, row: int) -> Any:
        return self.sources[self.picks[row, 0]].original(self.picks[row, 1])

    def may_be_scan(self, row: int) -> bool:
        return self.sources[self.picks[row, 0]].may_be_scan(self.picks[row, 1])

    def tiles(self, rows: np.ndarray) -> list[Tile] | None:
        return self.sources[0].tiles(self.picks[rows, 1])

    def _content(self) -> Any:
        return [source.key for source in self.sources]

    def places(self) -> list[str]:
        places = [place for source in self.sources for place in source.places()]
        return places[:1] + places[1:][-1:]


def _selection(sources: Sequence[Source], picks: Sequence[tuple[int, int]]) -> Source:
    groups = [names[row] if (names := sources[number].groups) else "" for number, row in picks]
    origins = dict.fromkeys(source.group_origin for source in sources if source.group_origin)
    return _Selection(
        [sources[number].paths[row] for number, row in picks],
        [labels[row] if (labels := sources[number].labels) else "" for number, row in picks],
        sources[0].root,
        sources,
        np.array(picks, np.int64).reshape(-1, 2),
        options=sources[0].options,
        failures=[failure for source in sources for failure in source.failures],
        groups=groups if any(source.groups for source in sources) else None,
        regions=[own[row] if (own := sources[number].regions) else None for number, row in picks]
        if any(source.regions for source in sources)
        else None,
        group_origin=" and ".join(origins),
        held_out=next((source.held_out for source in sources if source.held_out), ""),
    )


def joined(sources: Sequence[Source]) -> Source:
    return _selection(sources, [(n, row) for n, source in enumerate(sources) for row in range(len(source))])


def selected(source: Source, rows: Sequence[int]) -> Source:
    return source if len(rows) == len(source) else _selection([source], [(0, row) for row in rows])


def open_sources(
    paths: Sequence[str],
    label: str | None = None,
    *,
    need_labels: bool = False,
    classes: Sequence[Any] = (),
    options: Mapping[str, Any] | None = None,
    detector: bool = False,
) -> Source:
    """The images at all these paths, each once, to be added to a model with these `classes`.

    A `label` takes the place of any that they have.
    """
    if label is not None and not label.strip():
        raise InputError("the label is empty; give a class's name")
    rule, known, sources = TableOptions.of(options or {}).label_spellings, list(classes), []
    for path in paths:
        source = open_source(
            path, need_labels=need_labels and label is None, options=options, annotated=detector
        )
        if need_labels and source.held_out:
            raise InputError(source.held_out)
        labels = (source.labels or [""] * len(source)) if label is None else [label.strip()] * len(source)
        sources.append(replace(source, labels=(labels := unified(labels, known, rule))))
        known += dict.fromkeys(labels)
    if len(sources) == 1:
        return sources[0]
    if any(source.regions for source in sources):
        return joined(sources)
    first: dict[str, tuple[Any, int, int]] = {}
    for number, source in enumerate(sources):
        for row, (path, given) in enumerate(zip(source.paths, source.labels or (), strict=True)):
            if (earlier := first.setdefault(path, (given, number, row))[0]) != given:
                raise InputError(f"{path} is labelled both {earlier!r} and {given!r}; keep one")
    return _selection(sources, [(number, row) for _, number, row in first.values()])
