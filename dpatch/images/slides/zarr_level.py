"""The chunks of one level of an OME-Zarr image. Zarr decodes them, but the bytes are fetched here.

Zarr's own stores take a lost bucket for a chunk that was never written, and decode in other threads.
"""

import asyncio
from collections.abc import Coroutine, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
import zarr
from zarr.abc.store import Store
from zarr.storage import StorePath

from dpatch.errors import UnreadableImage
from dpatch.images.failures import MissingFile, decoding
from dpatch.images.locations import is_remote
from dpatch.images.slides.levels import Level, Pixels, Tile, plain
from dpatch.images.slides.storage import REQUESTS_AT_ONCE, read_part


class _Files(Store):
    """A folder, for one batch of reads. A shard's index, at either end of its file, is fetched once."""

    supports_writes = supports_deletes = supports_listing = supports_partial_writes = False  # type: ignore[assignment]

    def __init__(self, folder: str, pool: ThreadPoolExecutor) -> None:
        super().__init__(read_only=True)
        self._folder, self._pool = folder, pool
        self._indexes: dict[tuple[str, int | None, int | None], Future[bytes]] = {}

    def __eq__(self, other: object) -> bool:
        return self is other

    async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
        start = getattr(byte_range, "start", getattr(byte_range, "offset", None))
        if hasattr(byte_range, "suffix"):
            start = -byte_range.suffix
        part = f"{self._folder}/{key}", start, getattr(byte_range, "end", None)
        fetch = self._indexes.get(part) or self._pool.submit(read_part, *part)
        if start is not None and start <= 0:
            self._indexes[part] = fetch
        try:
            data = fetch.result() if fetch.done() else await asyncio.wrap_future(fetch)
        except MissingFile:
            return None
        if not data:  # Zarr would take an empty shard for one that was never written
            raise UnreadableImage(f"damaged OME-Zarr: its chunk {key} is truncated")
        return prototype.buffer.from_bytes(data)

    async def get_partial_values(self, prototype: Any, key_ranges: Any) -> list[Any]:
        return [await self.get(key, prototype, byte_range) for key, byte_range in key_ranges]

    def _unused(self, *_: Any, **__: Any) -> Any:
        raise NotImplementedError

    exists = set = delete = list = list_dir = list_prefix = _unused


class _InThisThread(ThreadPoolExecutor):
    def submit(self, function: Any, /, *arguments: Any, **options: Any) -> Future[Any]:
        future: Future[Any] = Future()
        try:
            future.set_result(function(*arguments, **options))
        except Exception as error:
            future.set_exception(error)
        return future


def _run(work: Coroutine[Any, Any, Any]) -> Any:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:  # as in a notebook; a thread can run only one loop
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(_run, work).result()
    loop = asyncio.new_event_loop()
    try:
        loop.set_default_executor(_InThisThread())
        return loop.run_until_complete(work)
    finally:
        loop.close()


def zarr_array(metadata: Any, folder: str = "", pool: ThreadPoolExecutor | None = None) -> Any:
    return zarr.AsyncArray(metadata.copy(), StorePath(_Files(folder, pool or _InThisThread())))


@dataclass(kw_only=True, eq=False)
class ZarrLevel(Level):
    folder: str
    metadata: dict[str, Any]
    axes: str  # a letter for each: y, x, c, or another for frames
    frame: dict[int, int]  # the position along each of those others

    def load(self, tiles: Sequence[Tile]) -> Iterator[Pixels]:
        at_once = REQUESTS_AT_ONCE if is_remote(self.folder) else 1
        turns = asyncio.Semaphore(at_once)  # a chunk of many planes is far larger than its tile

        async def one(array: Any, tile: Tile) -> np.ndarray:
            async with turns:
                return await self._tile(array, tile)

        async def every(array: Any) -> list[Any]:
            return await asyncio.gather(*(one(array, tile) for tile in tiles), return_exceptions=True)

        with ThreadPoolExecutor(at_once) if at_once > 1 else _InThisThread() as pool:
            results = _run(every(zarr_array(self.metadata, self.folder, pool)))
        for result in results:
            if isinstance(result, UnreadableImage):
                yield UnreadableImage(str(result))
            elif isinstance(result, BaseException):
                raise result
            else:
                yield result

    async def _tile(self, array: Any, tile: Tile) -> np.ndarray:
        rows, columns = self.extent(tile)
        spans = {"y": rows, "x": columns, "c": slice(tile.plane * self.depth, (tile.plane + 1) * self.depth)}
        selection = tuple(spans.get(axis) or self.frame[position] for position, axis in enumerate(self.axes))
        with decoding(self.folder, "OME-Zarr chunk"):
            pixels = await array.getitem(selection)
        kept = [axis for axis in self.axes if axis in spans]
        return plain(np.atleast_3d(pixels.transpose([kept.index(axis) for axis in "yxc" if axis in kept])))
