"""Images of which only some channels are taken."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dpatch.data.sources import Decoded, Part, Source
from dpatch.data.wholes import Whole, with_channels
from dpatch.errors import UnreadableImage
from dpatch.images.slides import may_be_slide, open_slide


@dataclass(frozen=True)
class _ChannelPart:
    part: Part
    paths: list[str]  # of files that may name their channels, or empty
    channels: tuple[str, ...]

    def pictures(self, frames: str) -> Iterator[Decoded]:
        for picture, path in zip(self.part.pictures(frames), self.paths, strict=True):
            try:
                if isinstance(picture, UnreadableImage):
                    raise picture
                slide = open_slide(path, frames) if may_be_slide(path) else None
                yield with_channels(picture, self.channels, slide.channels if slide else ())
            except UnreadableImage as error:
                yield UnreadableImage(str(error))


@dataclass
class _SomeChannels(Source):
    is_samples = True

    base: Source
    channels: tuple[str, ...]

    def part(self, rows: np.ndarray) -> Part:
        paths = [given if isinstance(given := self.base.original(row), str) else "" for row in rows]
        return _ChannelPart(self.base.part(rows), paths, self.channels)

    def _content(self) -> Any:
        return self.base.key, self.channels

    def places(self) -> list[str]:
        return self.base.places()


def with_chosen_channels(source: Source, channels: tuple[str, ...]) -> Source:
    if not channels or source.is_samples:
        return source
    own: dict[str, Any] = {"options": {**source.options, "channels": channels}}
    return _SomeChannels(source.paths, source.labels, source.root, source, channels, **source.remarks() | own)


def named_channels(wholes: Sequence[Whole]) -> tuple[str, ...]:
    """Those of the first slide, so that others are read in its order."""
    slide = next((whole.slide for whole in wholes if whole.slide), None)
    names = [name.strip() for name in slide.channels] if slide and not slide.is_rgb else []
    everywhere = all(whole.slide and {*map(str.strip, whole.slide.channels)} >= {*names} for whole in wholes)
    return (
        tuple(names)
        if everywhere and all(names) and len(set(map(str.casefold, names))) == len(names) > 1
        else ()
    )
