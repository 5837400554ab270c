"""Runs a network on one image at a time."""

import threading
from collections.abc import Sequence

import numpy as np
from cachetools import LRUCache, cached

from dpatch.errors import InputError
from dpatch.networks.network import POSITIONS, Network, Tokens
from dpatch.networks.resize import bicubic, bilinear

LUMA = np.array([0.299, 0.587, 0.114], np.float32)
POSITION_CACHE_BYTES = 32 << 20


class Session:
    """Gives the tokens of `depths`, side by side in that order, and computes nothing deeper.

    It computes in the calling thread without the GIL, and several threads may call it at once.
    `nbytes` estimates what it keeps between calls, apart from the activations of the largest image.
    """

    def __init__(self, network: Network, depths: Sequence[int]) -> None:
        from onnx import ModelProto

        from dpatch.networks.graphs import keep_outputs, start_runtime

        self.about = about = network.about
        self.depths = tuple(depths)
        if not self.depths or not set(self.depths) <= set(about.depths):
            raise InputError(f"{about.source} has the depths 1 to {about.blocks}, not {list(self.depths)}")
        self._indices = [about.depths.index(depth) for depth in self.depths]
        model = ModelProto.FromString(network.graph)
        self._outputs = {index: model.graph.output[index].name for index in self._indices}
        keep_outputs(model.graph, list(self._outputs.values()))
        graph = model.SerializeToString()
        self._runtime = start_runtime(graph)
        self.nbytes = 2 * len(graph)  # the runtime keeps the graph beside its packed weights
        self._positions = None
        if (table := network.arrays.get(POSITIONS)) is not None:
            cache: LRUCache = LRUCache(POSITION_CACHE_BYTES, getsizeof=lambda array: array.nbytes)
            self._positions = cached(cache, lock=threading.Lock())(
                lambda shape: bicubic(table, shape, about.antialias).reshape(-1, table.shape[2])
            )
            self.nbytes += table.nbytes + POSITION_CACHE_BYTES

    def __call__(self, image: np.ndarray) -> Tokens:
        """`image` is (height, width, 1 or 3), from 0 to 1. Its sides are multiples of the stride, or the fixed size."""
        from dpatch.networks.graphs import image_feed

        shape = self._grid_shape(image)
        feed = image_feed(self._runtime, self._normalise(image), self.about.channels_last)
        if self._positions is not None:
            feed[POSITIONS] = self._positions(shape)
        try:
            outputs = dict(
                zip(self._outputs, self._runtime.run(list(self._outputs.values()), feed), strict=True)
            )
        except Exception as error:  # the runtime's errors have no common base
            raise self._refusal(image, str(error).partition("\n")[0]) from error
        parts = [self._arrange(outputs[index][0], index, image) for index in self._indices]
        grids = [bilinear(part.grid, shape) for part in parts]
        grid = np.empty((*shape, sum(len(part.summary) for part in parts)), np.float32)
        return Tokens(
            np.concatenate(grids, axis=2, out=grid), np.concatenate([part.summary for part in parts])
        )

    def _grid_shape(self, image: np.ndarray) -> tuple[int, int]:
        stride, fixed_size = self.about.stride, self.about.fixed_size
        if image.ndim != 3 or image.shape[2] not in (1, 3) or image.dtype.kind != "f":
            raise self._refusal(image, "give floats from 0 to 1, with 1 or 3 channels")
        height, width = image.shape[:2]
        if fixed_size is not None and (height, width) != fixed_size:
            raise self._refusal(image, f"its height and width must be {fixed_size}")
        if fixed_size is None and (height % stride or width % stride or not image.size):
            raise self._refusal(image, f"its sides must be multiples of {stride}")
        return height // stride, width // stride

    def _normalise(self, image: np.ndarray) -> np.ndarray:
        """Works plane by plane, which is several times faster than across three interleaved channels."""
        mean, std = (
            np.array(values, np.float32)[:, None, None] for values in (self.about.mean, self.about.std)
        )
        planes = np.ascontiguousarray(image.transpose(2, 0, 1), np.float32)
        if len(planes) > len(mean):
            planes = (planes * LUMA[:, None, None]).sum(axis=0, keepdims=True)
        return ((planes - mean) / std).transpose(1, 2, 0)

    def _arrange(self, output: np.ndarray, index: int, image: np.ndarray) -> Tokens:
        """One output as a grid of its natural size."""
        layout, leading, width = (
            self.about.layouts[index],
            self.about.leading_tokens[index],
            self.about.widths[index],
        )
        output = output.astype(np.float32, copy=False)
        summary = output[0] if leading else np.zeros(width, np.float32)
        if layout != "tokens":
            return Tokens(output if layout == "channels_last" else output.transpose(1, 2, 0), summary)
        rows, columns = (side // self.about.strides[index] for side in image.shape[:2])
        if len(output) != leading + rows * columns:
            raise self._refusal(image, f"its sides must be multiples of {self.about.strides[index]}")
        return Tokens(output[leading:].reshape(rows, columns, width), summary)

    def _refusal(self, image: np.ndarray, reason: str) -> InputError:
        return InputError(
            f"{self.about.source} cannot take a {image.dtype} image of shape {image.shape}: {reason}"
        )
