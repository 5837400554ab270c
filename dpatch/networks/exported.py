"""Reads an .onnx file, and finds out what its outputs are by running it on a blank image."""

import math
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx

from dpatch.errors import InputError
from dpatch.networks.checkpoint import Folder, checksum, first_line, read_normalisation
from dpatch.networks.graphs import INPUT_TYPES, all_nodes, image_feed, keep_outputs, serialise, start_runtime
from dpatch.networks.network import About, Layout, Network

OBLONG = (224, 448)  # multiples of 14, 16 and 32, and unequal, to tell rows from columns
USUAL_SIZES = (224, 256, 384, 448, 512, 518)  # for a network that declares a free size but needs one
MOST_LEADING_TOKENS = 16
MOST_LOST_CELLS = 3  # to convolutions without padding
FINEST_STRIDE = 8  # of the common grid, unless all outputs are finer


class Input(NamedTuple):
    channels: int
    channels_last: bool
    fixed_size: tuple[int, int] | None


class Output(NamedTuple):
    layout: Layout
    stride: int
    width: int
    leading_tokens: int = 0


def read_exported(path: Path) -> Network:
    if not path.is_file():
        raise InputError(f"there is no file {path}: check the path")
    try:
        model, files = read_model(path)
        runtime = start_runtime(serialise(model, str(path)))
    except InputError:
        raise
    except Exception as error:  # those of ONNX, protobuf and the runtime have no common base
        raise InputError(
            f"cannot load {path} ({first_line(error)}): export it again, and keep any external data beside it"
        ) from error
    image = read_input(runtime, path)
    size, shapes = probe(runtime, image, path)
    outputs = {name: found for name, shape in shapes.items() if (found := interpret(shape, size))}
    if not outputs:
        raise InputError(
            f"{path} gives no feature map or tokens, only the shapes {list(shapes.values())}: "
            "export it without its pooling and classifier, as docs/networks.md shows"
        )
    keep_outputs(model.graph, list(outputs))
    layouts, strides, widths, leading_tokens = zip(*outputs.values(), strict=True)
    mean, std = read_normalisation(Folder(path.parent), image.channels)
    about = About(
        source=path.name,
        checksum=checksum(files),
        stride=min((stride for stride in strides if stride >= FINEST_STRIDE), default=max(strides)),
        blocks=len(outputs),
        depths=tuple(range(1, len(outputs) + 1)),
        widths=widths,
        fixed_size=image.fixed_size or (None if size == OBLONG else size),
        mean=mean,
        std=std,
        layouts=layouts,
        strides=strides,
        leading_tokens=leading_tokens,
        channels_last=image.channels_last,
    )
    return Network(serialise(model, str(path)), {}, about)


def read_model(path: Path) -> tuple[onnx.ModelProto, list[Path]]:
    """The model with its external data inside, and the files that it came from."""
    model = onnx.load(path, format="protobuf", load_external_data=False)
    nodes = [node for body in (model.graph, *model.functions) for node in all_nodes(body.node)]
    tensors = list(model.graph.initializer)
    for node in nodes:
        for attribute in node.attribute:
            tensors += [attribute.t, *attribute.g.initializer]
        node.ClearField("doc_string")  # exporters leave stack traces in these, with their author's paths
        node.ClearField("metadata_props")
    external = {
        entry.value for tensor in tensors for entry in tensor.external_data if entry.key == "location"
    }
    onnx.load_external_data_for_model(model, str(path.parent))
    return model, [path, *(path.parent / name for name in sorted(external))]


def read_input(runtime: Any, path: Path) -> Input:
    inputs = runtime.get_inputs()
    if len(inputs) == 1 and inputs[0].type in INPUT_TYPES and len(inputs[0].shape) == 4:
        batch, *axes = (
            length if isinstance(length, int) and length > 0 else None for length in inputs[0].shape
        )
        channels_last = axes[0] not in (1, 3) and axes[2] in (1, 3)
        channels = axes.pop(2 if channels_last else 0) or 3
        height, width = axes[0] or axes[1], axes[1] or axes[0]
        if batch in (1, None) and channels in (1, 3):
            return Input(channels, channels_last, (height, width) if height and width else None)
    found = ", ".join(f"{entry.type} {entry.shape}" for entry in inputs)
    raise InputError(f"{path} takes {found}: export it with one input of floats, (1, 1 or 3, height, width)")


def probe(runtime: Any, image: Input, path: Path) -> tuple[tuple[int, int], dict[str, tuple[int, ...]]]:
    """The first size that the network takes, and the shapes of its outputs of floats at that size."""
    failures = []
    for size in [image.fixed_size] if image.fixed_size else [OBLONG, *((side, side) for side in USUAL_SIZES)]:
        feed = image_feed(runtime, np.zeros((*size, image.channels)), image.channels_last)
        try:
            results = zip(runtime.get_outputs(), runtime.run(None, feed), strict=True)
            return size, {entry.name: value.shape for entry, value in results if entry.type in INPUT_TYPES}
        except Exception as error:
            failures.append(error)
    raise InputError(f"{path} fails on a blank image ({first_line(failures[0])}): export it at a fixed size")


def interpret(shape: tuple[int, ...], size: tuple[int, int]) -> Output | None:
    """What an output of this shape is, for an image of this size. None if it does not cover the image."""
    if len(shape) == 4 and shape[0] == 1:
        if stride := map_stride(shape[2:], size):
            return Output("channels_first", stride, shape[1])
        if stride := map_stride(shape[1:3], size):
            return Output("channels_last", stride, shape[3])
    if len(shape) == 3 and shape[0] == 1:
        for stride in range(1, min(size)):
            leading = shape[1] - (size[0] // stride) * (size[1] // stride)
            if size[0] % stride == size[1] % stride == 0 and 0 <= leading <= MOST_LEADING_TOKENS:
                return Output("tokens", stride, shape[2], leading)
    return None


def map_stride(cells: tuple[int, ...], size: tuple[int, int]) -> int | None:
    """The stride at which so many rows and columns cover the image: an exact one, or a power of two."""
    if min(cells) < 2:
        return None
    ratio = size[1] / cells[1]
    if ratio.is_integer() and size[0] == ratio * cells[0]:
        return int(ratio)
    stride = 2 ** max(round(math.log2(ratio)), 0)
    lost = [side / stride - count for side, count in zip(size, cells, strict=True)]
    return stride if max(map(abs, lost)) <= MOST_LOST_CELLS and abs(lost[0] - lost[1]) < 1 else None
