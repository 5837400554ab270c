"""The tokens of a pretrained network as patches. Scale 0 is its grid, and scale 1 its class token, if it has one."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from PIL import Image

from dpatch.describe.base import Descriptor, Footprint, Need, Searching
from dpatch.describe.moments import moments_of
from dpatch.describe.token_cache import packed, remembered, unpacked
from dpatch.describe.training import TrainingPatches, View
from dpatch.errors import InputError
from dpatch.features.planes import grey_of, resized
from dpatch.features.projection import Projection, learn_projection, needs_moments
from dpatch.kernels.blocks import Linear
from dpatch.networks import About, Network, Session, load_network
from dpatch.runtime.cache import CACHE, arrays_of, key_of
from dpatch.runtime.job import Job
from dpatch.settings import Settings
from dpatch.store.files import digest
from dpatch.store.records import Record
from dpatch.store.segments import Ref, Segment, write_segment

_USUAL_DEPTHS = 6

# The first and the last depth of a blend, as shares of all.
_BLENDED, _LATER = (1 / 3, 1), (7 / 12, 1)

# A transformer's time grows with the square of its tokens.
_MOST_TOKENS = 16_384


def _in_unit_lengths(tokens: np.ndarray, widths: Sequence[int]) -> list[np.ndarray]:
    """Scales each depth's part in place, and returns the parts."""
    depths = np.split(tokens, np.cumsum(widths)[:-1], axis=1)
    for depth in depths:
        depth /= np.sqrt(np.einsum("nd,nd->n", depth, depth))[:, None] + np.float32(1e-30)
    return depths


class _Fetched(NamedTuple):
    network: Network
    key: str


@dataclass(frozen=True)
class Tokens(Descriptor):
    class State(Record, frozen=True):
        weights: Ref
        about: About
        depths: list[int]
        projection: Ref | None = None

    remembers: bool = False

    @classmethod
    def fetch(cls, settings: Settings) -> _Fetched:
        network = load_network(settings.network or "")
        if not set(settings.depths) <= set(network.about.depths):
            raise InputError(
                f"{network.about.source} has the depths 1 to {network.about.blocks}; give some of those"
            )
        return _Fetched(network, digest(network.about.checksum, network.about.mean, network.about.std))

    def started(self, job: Job) -> Self:
        def write() -> Ref:
            network = self.supply.network
            return write_segment(
                self.store, "network", {"graph": np.frombuffer(network.graph, np.uint8), **network.arrays}
            )

        weights = job.journal.once("store-network", self.supply.key, write)
        return replace(
            self, state=Tokens.State(weights=weights, about=self.about, depths=self.depths), supply=None
        )

    def in_training(self) -> Self:
        return replace(self, remembers=True)

    @property
    def about(self) -> About:
        return self.state.about if self.state else self.supply.network.about

    @cached_property
    def depths(self) -> list[int]:
        if self.state:
            return self.state.depths
        every = self.about.depths
        usual = [every[math.ceil(len(every) * (n + 1) / _USUAL_DEPTHS) - 1] for n in range(_USUAL_DEPTHS)]
        return sorted(
            set(self.settings.depths or (self._stretch(*_BLENDED) if self._blends(every) else usual))
        )

    def _stretch(self, first: float, last: float) -> tuple[int, ...]:
        every = self.about.depths
        return every[max(round(first * len(every)) - 1, 0) : round(last * len(every))]

    def deeper(self) -> tuple[int, ...]:
        later = self._stretch(*_LATER)
        return later if list(later) != self.depths else ()

    def _blends(self, depths: Sequence[int]) -> bool:
        """Depths of unlike widths stay side by side."""
        return self.settings.blend and len({self.about.width(depth) for depth in depths}) == 1

    @cached_property
    def _widths(self) -> list[int]:
        depths = self.depths[: 1 if self._blends(self.depths) else None]
        return [self.about.width(depth) for depth in depths] * self._passes

    @property
    def _passes(self) -> int:
        """Channels that are no colours go through the network three at a time."""
        return -(-self.settings.colours // 3) if self.settings.colour else 1

    @property
    def dimensions(self) -> int:
        return self.settings.coefficients(sum(self._widths)) + (2 if self.settings.position else 0)

    @property
    def scales(self) -> int:
        return 1 + any(self.about.leading_tokens)

    def _grid(self, shape: Sequence[int]) -> tuple[int, int]:
        """The rows and columns of tokens that cover an image, whose aspect ratio they keep."""
        about, area = self.about, shape[0] * shape[1]
        if about.fixed_size:
            factor = min(about.fixed_size[0] / shape[0], about.fixed_size[1] / shape[1])
        else:
            side = min(self.settings.network_size or area**0.5, _MOST_TOKENS**0.5 * about.stride)
            factor = side / area**0.5
        rows, columns = (max(round(side * factor / about.stride), 1) for side in shape[:2])
        most = [side // about.stride for side in about.fixed_size or ()] or [rows, columns]
        return min(rows, most[0]), min(columns, most[1])

    def points(self, image: np.ndarray) -> np.ndarray:
        grid = np.indices((1, *self._grid(image.shape)), np.int16).reshape(3, -1).T
        return np.concatenate([grid, np.array([[1, 0, 0]], np.int16)[: self.scales - 1]])

    def boxes(self, points: np.ndarray, shape: Sequence[int]) -> np.ndarray:
        sides = np.where(points[:, :1], 1, 1 / np.array(self._grid(shape)[::-1]))
        return np.hstack([points[:, :0:-1] * sides, sides])

    def vectors(self, image: np.ndarray, points: np.ndarray) -> np.ndarray:
        tokens, projection = self._tokens(image, points), self.state.projection
        if not projection:
            return tokens
        linear, spread = CACHE.get(
            ("linear", *key_of(self.store, projection)),
            self._projection,
            lambda _: 8 * tokens.shape[1] * self.dimensions,
        )
        boxes = self.boxes(points, image.shape)
        positions = (boxes[:, :2] + boxes[:, 2:] / 2)[:, ::-1][:, : len(spread)]
        return np.hstack([linear(tokens), (positions - 0.5) * spread], dtype=np.float32)

    def _projection(self) -> tuple[Linear, np.ndarray]:
        projection = Projection(**arrays_of(self.store, self.state.projection))
        return Linear(projection.matrix, -projection.mean @ projection.matrix), projection.spread

    def _tokens(self, image: np.ndarray, points: np.ndarray) -> np.ndarray:
        """They are always rounded to bytes, so that it makes no difference whether they were remembered."""
        rows, columns = grid = self._grid(image.shape)
        image = image if self.settings.colour else grey_of(image)[:, :, None]
        if self.remembers:
            key = digest(self.state.weights, self.depths, grid, self.settings.blend)
            data = remembered(self.store, key, image, lambda: self._run(image, rows, columns))
        else:
            data = self._run(image, rows, columns)
        scale, y, x = points.astype(np.int64).T
        tokens = unpacked(data, sum(self._widths))[np.where(scale, -1, y * columns + x)]
        if self.settings.normalise:
            _in_unit_lengths(tokens, self._widths)
        return tokens

    def _run(self, image: np.ndarray, rows: int, columns: int) -> bytes:
        if image.shape[2] in (1, 3):
            return packed(self._pass(image, rows, columns))
        triples = np.split(np.pad(image, ((0, 0), (0, 0), (0, -image.shape[2] % 3))), self._passes, axis=2)
        return packed(np.hstack([self._pass(triple, rows, columns) for triple in triples]))

    def _pass(self, image: np.ndarray, rows: int, columns: int) -> np.ndarray:
        about = self.about
        image = resized(image, (rows * about.stride, columns * about.stride), Image.Resampling.BICUBIC)
        if about.fixed_size:
            margins = [(0, side - size) for side, size in zip(about.fixed_size, image.shape, strict=False)]
            image = np.pad(image, [*margins, (0, 0)], "mean")
        session = CACHE.get(("session", *key_of(self.store, self.state.weights), *self.depths), self._session)
        grid, summary = session(image)
        tokens = np.vstack([grid[:rows, :columns].reshape(-1, len(summary)), summary])
        if self.settings.blend:
            depths = _in_unit_lengths(tokens, [about.width(depth) for depth in self.depths])
            tokens = sum(depths[1:], depths[0]) / len(depths) if self._blends(self.depths) else tokens
        return tokens

    def _session(self) -> Session:
        arrays = Segment(self.store, self.state.weights).load()
        return Session(Network(arrays.pop("graph").tobytes(), arrays, self.about), self.depths)

    def _rows(self, view: View) -> Iterator[np.ndarray]:
        yield self._tokens(view.image, view.points)

    def learn(self, training: TrainingPatches) -> State:
        if not needs_moments(self.settings):
            return self.state
        projection = learn_projection(moments_of(training, self._rows, sum(self._widths)), self.settings)
        return self.state.but(projection=write_segment(self.store, "projection", projection._asdict()))

    @property
    def suits_search(self) -> bool:
        return not (self.settings.position or self.settings.network_size or self.about.fixed_size)

    def searching(self) -> Searching:
        return Searching(self, 1, 2 * self.about.stride)

    def windows(self, points: np.ndarray) -> np.ndarray:
        return np.hstack([points[:, :0:-1], np.ones((len(points), 2))]) * self.about.stride

    def facts(self) -> dict[str, Any]:
        return {"network": self.about.source, "network_sha256": self.about.checksum, "depths": self.depths}

    def cost(self, patches: float) -> Footprint:
        network, width = self.supply.network, sum(self._widths)
        stored = len(network.graph) + sum(array.nbytes for array in network.arrays.values())
        running = max(
            3 * 8 * width**2 * needs_moments(self.settings),
            40 * patches * sum(map(self.about.width, self.depths)) + 100 * patches**2,
        )
        return Footprint(
            Need(running, "lower network_size, or take fewer depths"),
            stored,
            4 * stored,
            (patches + 4) * width,
        )
