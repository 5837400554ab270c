"""A network as plain data, and what it gives for an image."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import msgspec
import numpy as np

# The axes of an output after the batch: (tokens, width), (width, rows, columns) or (rows, columns, width).
Layout = Literal["tokens", "channels_first", "channels_last"]

POSITIONS = "positions"  # a transformer's position embeddings: the name of the array and of the graph's input


class About(msgspec.Struct, frozen=True, kw_only=True):
    """`widths`, `layouts`, `strides`, `leading_tokens` and the graph's outputs go by `depths`."""

    source: str  # OWNER/NAME@REVISION, or the last component of a path
    checksum: str  # SHA-256 of the original weight files, one after the other
    stride: int  # pixels from one token to the next
    blocks: int
    depths: tuple[int, ...]  # counted from 1
    widths: tuple[int, ...]
    fixed_size: tuple[int, int] | None  # (height, width), if the network takes no other
    mean: tuple[float, ...]  # for each input channel, of pixels from 0 to 1
    std: tuple[float, ...]
    layouts: tuple[Layout, ...]
    strides: tuple[int, ...]  # before the outputs are brought to one grid
    leading_tokens: tuple[int, ...]  # how many come before the patches: the class token, then registers
    channels_last: bool = False  # of the input
    antialias: bool = False  # in resizing the position embeddings

    def width(self, depth: int) -> int:
        return self.widths[self.depths.index(depth)]


@dataclass(frozen=True, eq=False)
class Network:
    graph: bytes = field(repr=False)  # a self-contained ONNX model
    arrays: dict[str, np.ndarray] = field(repr=False)
    about: About


class Tokens(NamedTuple):
    grid: np.ndarray  # (rows, columns, sum of the depths' widths)
    summary: np.ndarray  # (sum of the depths' widths,): the class tokens, or zeros
