"""Rectangles of a level's pixels, put together from its tiles."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from dpatch.errors import UnreadableImage
from dpatch.images.slides.cache import TILES, Cache
from dpatch.images.slides.levels import Level, Pixels, Tile

_BATCH_BYTES = 16 * 2**20  # of decoded tiles, whose stored bytes are fetched together
_BATCH_WINDOWS = 1024


class Window(NamedTuple):
    level: int
    rows: range
    columns: range


_Key = tuple[int, Tile]


def read_windows(
    levels: Sequence[Level], windows: Iterable[Window], channels: Sequence[int], name: Hashable
) -> Iterator[Pixels]:
    """Each as (height, width, channels). Tiles are cached under `name`; without one, for this call only."""
    cache = Cache(TILES.limit) if name is None else TILES
    held: dict[_Key, Pixels] = {}
    for batch, needed in _batches(levels, windows, channels):
        # The last batch's tiles may be too large for the cache.
        held = {key: held[key] if key in held else cache.get((name, key)) for key in needed}
        absent = defaultdict(list)
        for level, tile in sorted(key for key in needed if held[key] is None):
            absent[level].append(tile)
        for level, tiles in absent.items():
            for tile, pixels in zip(tiles, _loaded(levels[level], tiles), strict=True):
                held[level, tile] = pixels
                if isinstance(pixels, np.ndarray):
                    cache.put((name, (level, tile)), pixels, levels[level].tile_bytes)
        for window, keys in batch:
            yield _assembled(levels[window.level], window, {key[1]: held[key] for key in keys}, channels)


def _loaded(level: Level, tiles: list[Tile]) -> list[Pixels]:
    try:
        return list(level.load(tiles))
    except UnreadableImage as error:  # the file has gone
        return [UnreadableImage(str(error))] * len(tiles)


def _batches(
    levels: Sequence[Level], windows: Iterable[Window], channels: Sequence[int]
) -> Iterator[tuple[list[tuple[Window, list[_Key]]], set[_Key]]]:
    """Runs of windows, each with its tiles, and the tiles of the whole run."""
    batch: list[tuple[Window, list[_Key]]] = []
    needed, size = set[_Key](), 0
    for window in windows:
        level = levels[window.level]
        keys = [(window.level, tile) for tile in _tiles(level, window, channels)]
        added = sum(key not in needed for key in keys) * level.tile_bytes
        if batch and (len(batch) == _BATCH_WINDOWS or (added and size + added > _BATCH_BYTES)):
            yield batch, needed
            batch, needed, size, added = [], set(), 0, len(keys) * level.tile_bytes
        batch.append((window, keys))
        needed.update(keys)
        size += added
    yield batch, needed


def _tiles(level: Level, window: Window, channels: Sequence[int]) -> list[Tile]:
    (height, width), (_, rows, columns) = level.tile, window
    planes = {channel // level.depth for channel in channels}
    return [
        Tile(row, column, plane)
        for row in range(rows[0] // height, rows[-1] // height + 1)
        for column in range(columns[0] // width, columns[-1] // width + 1)
        for plane in planes
    ]


def _assembled(level: Level, window: Window, tiles: dict[Tile, Pixels], channels: Sequence[int]) -> Pixels:
    whole = list(channels) == list(range(level.depth))
    values = np.empty((len(window.rows), len(window.columns), len(channels)), level.dtype)
    for tile, pixels in tiles.items():
        if isinstance(pixels, UnreadableImage):
            return pixels
        rows, to_rows = _overlap(window.rows, tile.row * level.tile[0], level.tile[0])
        columns, to_columns = _overlap(window.columns, tile.column * level.tile[1], level.tile[1])
        if whole:
            values[to_rows, to_columns] = pixels[rows, columns]
            continue
        for position, channel in enumerate(channels):
            if channel // level.depth == tile.plane:
                values[to_rows, to_columns, position] = pixels[rows, columns, channel % level.depth]
    return values


def _overlap(wanted: range, start: int, length: int) -> tuple[slice, slice]:
    """What a window shares with a tile along one axis: in the tile, and in the window."""
    low, high = max(wanted.start, start), min(wanted.stop, start + length)
    return slice(low - start, high - start), slice(low - wanted.start, high - wanted.start)
