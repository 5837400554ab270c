"""From the images that a user names to samples: each as it is, or its tiles."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from dpatch.data.channels import named_channels, with_chosen_channels
from dpatch.data.references import Reference, Tile
from dpatch.data.selection import Parts, selected
from dpatch.data.sources import Decoded, Part, Source, check_count
from dpatch.data.tiling import Tiling, grid, inside, touching
from dpatch.data.wholes import Whole, channel_numbers
from dpatch.errors import InputError, UnreadableImage
from dpatch.images.slides import may_be_slide, tissue
from dpatch.runtime.arrays import fingerprint
from dpatch.runtime.runner import Runner

# A plain image of up to so many tiles' sides is taken for a tile that has been cut already.
_CUT_ALREADY = 1.25

# Tissue is looked for in an overview with so many pixels along a tile, and a tile needs this share of it.
_OVERVIEW_PER_TILE, _OVERVIEW_SIDES, _LEAST_TISSUE = 16, (512, 4096), 0.05

_TASK_FILES = 64
_NO_BOXES = np.zeros((0, 4), np.int64)


@dataclass(frozen=True)
class _Boxes:
    whole: Whole
    boxes: np.ndarray
    shapes: np.ndarray

    def pictures(self, frames: str) -> Iterator[Decoded]:
        return self.whole.pictures(self.boxes, self.shapes, frames)


@dataclass
class Tiles(Source):
    """Each row is a tile, under the path of its image. The tiles of one image or region follow each other."""

    is_samples = True

    base: Source  # with a row for each of `wholes`
    wholes: list[Whole]
    owners: np.ndarray  # (tiles,): the place of each one's image in those
    boxes: np.ndarray  # (tiles, 4)
    factors: np.ndarray  # (wholes,): pixels of each image for one of its tiles'
    tiling: Tiling
    skipped: int = 0  # blank tiles

    def spans(self) -> list[slice]:
        """The tiles of each of the `wholes`."""
        starts = np.searchsorted(self.owners, np.arange(len(self.wholes) + 1)).tolist()
        return list(itertools.starmap(slice, itertools.pairwise(starts)))

    def shapes(self, rows: np.ndarray) -> np.ndarray:
        sides, tile = self.boxes[rows, :1:-1] / self.factors[self.owners[rows], None], self.tiling.tile or 0
        return np.where(np.abs(sides - tile) < 1, tile, np.maximum(np.rint(sides), 1)).astype(np.int64)

    def part(self, rows: np.ndarray) -> Part:
        runs = [run for run in np.split(rows, np.flatnonzero(np.diff(self.owners[rows])) + 1) if len(run)]
        return Parts(
            [
                _Boxes(
                    self.wholes[self.owners[run[0]]].around(self.boxes[run]),
                    self.boxes[run],
                    self.shapes(run),
                )
                for run in runs
            ]
        )

    def tiles(self, rows: np.ndarray) -> list[Tile]:
        found = []
        for owner, box, shape in zip(
            self.owners[rows], self.boxes[rows].tolist(), self.shapes(rows).tolist(), strict=True
        ):
            whole, reference = self.wholes[owner], None
            if whole.slide and whole.is_scan and self.root:
                numbers = channel_numbers(whole.channels, whole.slide.channels)
                reference = Reference(shape=tuple(shape), channels=tuple(numbers), frames=self.tiling.frames)
            found.append(Tile(tuple(box), whole.size, reference))
        return found

    def _content(self) -> Any:
        stamps = [whole.slide.stamp for whole in self.wholes if whole.slide and self.root]
        return self.base.key, stamps, fingerprint(self.boxes), self.factors.tolist(), self.tiling.channels

    def places(self) -> list[str]:
        return self.base.places()

    def as_wholes(self) -> Source:
        """With a row for each image or region."""
        return replace(self.base, failures=self.failures)

    def listed_boxes(self) -> np.ndarray:
        """With a row of zeros for each of the `failures`, which come last in any result."""
        return np.pad(self.boxes, ((0, len(self.failures)), (0, 0)))

    def describe(self) -> str:
        scale = (
            f"{self.tiling.mpp:.3g} µm a pixel"
            if self.tiling.mpp
            else f"downsample {self.tiling.downsample or 1:.3g}"
        )
        total, images = len(self) + self.skipped, len(set(self.base.paths))
        blank = f"; skipped {self.skipped:,} blank ones ({self.skipped / max(total, 1):.0%})" * bool(
            self.skipped
        )
        where = f"{images:,} image{'s' * (images > 1)}"
        return f"Tiles: {len(self):,} of {self.tiling.tile} pixels at {scale}, in {where}{blank}"


def may_be_tiled(source: Source, tiling: Tiling) -> bool:
    """Without opening a file."""
    if source.is_samples or tiling.tile == 0:
        return False
    return bool(tiling.tile or source.regions) or any(map(source.may_be_scan, range(len(source))))


def _open(wholes: Sequence[Whole], are_files: bool, decoding: bool, frames: str) -> list[Whole]:
    return [whole.opened(frames, are_files, decoding) for whole in wholes]


def _opened(
    runner: Runner, source: Source, rows: Sequence[int], frames: str, decoding: bool
) -> dict[str, Whole]:
    """By path."""
    firsts = {source.paths[row]: row for row in reversed(rows)}
    wholes = {path: Whole.unopened(source, row) for path, row in reversed(firsts.items())}
    closed = [whole for whole in wholes.values() if not whole.slide]
    step = int(np.clip(len(closed) // (4 * runner.threads), 1, _TASK_FILES))
    are_files = bool(rows) and isinstance(source.original(rows[0]), str)
    tasks = [
        partial(_open, closed[start : start + step], are_files, decoding, frames)
        for start in range(0, len(closed), step)
    ]
    return wholes | {whole.path: whole for some in runner.map("open-images", tasks) for whole in some}


def _on_tissue(whole: Whole, span: int, tiling: Tiling) -> np.ndarray:
    """Which tiles to keep. If the overview is damaged, each tile will tell for itself."""
    boxes = grid((0, 0, *whole.size[::-1]), whole.size, span, tiling.overlap)
    try:
        overview = whole.overview(
            np.clip(_OVERVIEW_PER_TILE * max(whole.size) / span, *_OVERVIEW_SIDES), tiling.frames
        )
    except UnreadableImage:
        return np.ones(len(boxes), np.bool_)
    return touching(tissue(overview), boxes, whole.size, _LEAST_TISSUE)


def _boxes(whole: Whole, region: Any, span: int, overlap: float) -> np.ndarray:
    if region is None:
        return grid((0, 0, *whole.size[::-1]), whole.size, span, overlap)
    first, last = (
        np.maximum(region.box[:2], 0),
        np.minimum(np.add(region.box[:2], region.box[2:]), whole.size[::-1]),
    )
    if (last <= first).any():
        raise UnreadableImage(
            f"the box {','.join(map(str, region.box))} lies outside the image, which is {whole.size[1]} wide "
            f"and {whole.size[0]} high; give X,Y,W,H in pixels at full resolution"
        )
    boxes = grid((*first, *(last - first)), whole.size, span, overlap)
    return boxes[inside(region.coverage(boxes))]


def _cut(runner: Runner, source: Source, wholes: list[Whole], tiling: Tiling, everything: bool) -> Tiles:
    """Unless `everything` is tiled, a plain image stays one sample."""
    assert tiling.tile
    regions, factors, boxes, looking = source.regions or [None] * len(source), [], [], {}
    for row, (whole, region) in enumerate(zip(wholes, regions, strict=True)):
        is_tile = not (whole.is_scan or region) and (
            not everything or max(whole.size) <= _CUT_ALREADY * tiling.tile
        )
        factors.append(1.0 if is_tile else tiling.factor(whole.mpp))
        span = max(whole.size) if is_tile else max(round(tiling.tile * factors[-1]), 1)
        try:
            boxes.append(_NO_BOXES if whole.error else _boxes(whole, region, span, tiling.overlap))
        except UnreadableImage as error:
            if tiling.usual_tile is None:
                raise InputError(f"{whole.path}: {error}") from None
            wholes[row] = replace(whole, error=str(error))
            boxes.append(_NO_BOXES)
        if (
            len(boxes[-1]) > 1
            and not region
            and (whole.is_scan if tiling.skip_blank is None else tiling.skip_blank)
        ):
            looking[row] = partial(_on_tissue, whole, span, tiling)
    total = sum(map(len, boxes))
    for row, kept in zip(looking, runner.map("find-tissue", list(looking.values())), strict=True):
        boxes[row] = boxes[row][kept]
    blank = "holds only blank glass; give --no-skip-blank to take it all the same"
    failures = {
        whole.path: whole.error or blank for whole, own in zip(wholes, boxes, strict=True) if not len(own)
    }
    if not (rows := [row for row, own in enumerate(boxes) if len(own)]) and tiling.usual_tile is None:
        raise InputError(": ".join(next(iter(failures.items()))))
    base, counts = selected(source, rows), [len(boxes[row]) for row in rows]
    check_count(sum(counts))

    def for_tiles(values: Sequence[Any]) -> list[Any]:
        return np.array(values, object).repeat(np.array(counts, np.int64)).tolist()

    groups = [group or path for group, path in zip(base.groups or [""] * len(base), base.paths, strict=True)]
    own: dict[str, Any] = {
        "failures": [*source.failures, *failures.items()],
        "options": {**source.options, **tiling.remembered()},
    }
    own |= {
        "groups": for_tiles(groups),
        "group_origin": source.group_origin or "the images that the tiles are of",
    }
    return Tiles(
        for_tiles(base.paths),
        base.labels and for_tiles(base.labels),
        source.root,
        base,
        [wholes[row] for row in rows],
        np.arange(len(rows)).repeat(np.array(counts, np.int64)),
        np.concatenate(boxes),
        np.array(factors)[rows],
        tiling,
        total - sum(counts),
        **source.remarks() | own,
    )


def as_samples(runner: Runner, source: Source, tiling: Tiling) -> Source:
    """Slides, regions and, with a `tile`, all images become `Tiles`, whose `options` a new model must remember."""
    if source.regions and tiling.tile == 0:
        raise InputError("regions are cut into tiles; leave --tile 0 out")
    if may_be_tiled(source, tiling):
        runner.reach(source.places())
        rows, everything = range(len(source)), bool(tiling.tile or source.regions)
        likely = [] if everything else list(filter(source.may_be_scan, rows))
        if everything or any(
            whole.is_scan or (whole.error and not whole.path.lower().endswith((".tif", ".tiff")))
            for whole in _opened(runner, source, likely, tiling.frames, False).values()
        ):
            return _tiled(runner, source, tiling, everything)
    if tiling.usual_tile is None and not tiling.channels and not source.is_samples:
        ends = [
            row
            for row in {0, len(source) - 1}
            if isinstance(source.original(row), str) and may_be_slide(source.paths[row])
        ]
        return with_chosen_channels(
            source,
            named_channels(
                [Whole(source.paths[row]).opened(tiling.frames, True, False) for row in sorted(ends)]
            ),
        )
    return with_chosen_channels(source, tiling.channels)


def _tiled(runner: Runner, source: Source, tiling: Tiling, everything: bool) -> Source:
    opened = _opened(runner, source, range(len(source)), tiling.frames, True)
    readable = [whole for whole in opened.values() if not whole.error]
    if not everything and readable and not any(whole.is_scan for whole in readable):
        return with_chosen_channels(source, tiling.channels)
    sides = [min(region.box[2:]) for region in source.regions or () if region]
    tiling = tiling.fixed([whole.mpp for whole in readable if whole.mpp], sides)
    if tiling.usual_tile is None:
        # A tile that is scored without its image's others needs another image to be scored against.
        overlap = tiling.overlap if len(set(source.groups or readable and source.paths)) > 1 else 0
        tiling = replace(tiling, channels=tiling.channels or named_channels(readable), overlap=overlap)
    wholes = [replace(opened[path], channels=tiling.channels) for path in source.paths]
    tiles = _cut(runner, source, wholes, tiling, everything or tiling.usual_tile is None)
    runner.note(tiles.describe())
    return tiles
