"""Cuts ONNX graphs down, serialises them, and starts ONNX Runtime on them."""

import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from google.protobuf.message import EncodeError
from onnx import GraphProto, ModelProto, NodeProto

from dpatch.errors import InputError

INPUT_TYPES = {"tensor(float)": np.float32, "tensor(float16)": np.float16, "tensor(double)": np.float64}


def subgraphs(node: NodeProto) -> Iterator[GraphProto]:
    return (attribute.g for attribute in node.attribute if attribute.HasField("g"))


def all_nodes(nodes: Sequence[NodeProto]) -> Iterator[NodeProto]:
    """These nodes, and those in their branches and loops."""
    for node in nodes:
        yield node
        for graph in subgraphs(node):
            yield from all_nodes(graph.node)


def keep_outputs(graph: GraphProto, names: Sequence[str]) -> None:
    """Removes the other outputs and all that only they need. ONNX Runtime would compute them regardless."""
    needed = set(names)
    for index in reversed(range(len(graph.node))):
        if needed.intersection(graph.node[index].output):
            needed.update(name for node in all_nodes([graph.node[index]]) for name in node.input if name)
        else:
            del graph.node[index]
    constants = {tensor.name for tensor in graph.initializer}
    _retain(graph.output, lambda name: name in names)
    _retain(graph.input, lambda name: name in needed or name not in constants)
    _retain(graph.initializer, lambda name: name in needed)
    _retain(graph.value_info, lambda name: name in needed)


def _retain(entries: Any, wanted: Callable[[str], bool]) -> None:
    for index in reversed(range(len(entries))):
        if not wanted(entries[index].name):
            del entries[index]


def serialise(model: ModelProto, name: str) -> bytes:
    try:
        graph = model.SerializeToString(deterministic=True)
        if len(graph) < 2**31:
            return graph
    except (EncodeError, ValueError):
        pass
    raise InputError(
        f"{name} is over 2 GB, the limit of an ONNX model: give a smaller or a quantised network"
    )


def start_runtime(graph: bytes) -> Any:
    """An `InferenceSession` that computes in the calling thread, prints nothing and reports to nobody."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # read once, as the runtime starts
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = 4  # errors are raised anyway
    options.enable_mem_pattern = False  # it would keep a plan for every shape of image
    return onnxruntime.InferenceSession(
        graph,
        options,
        providers=["CPUExecutionProvider"],
        enable_fallback=False,
        disabled_optimizers=["SkipLayerNormFusion"],  # slower than the two operators that it replaces
    )


def image_feed(runtime: Any, pixels: np.ndarray, channels_last: bool) -> dict[str, np.ndarray]:
    """(height, width, channels) → the runtime's first input, as a batch of one."""
    entry = runtime.get_inputs()[0]
    ordered = pixels if channels_last else pixels.transpose(2, 0, 1)
    return {entry.name: np.ascontiguousarray(ordered[None], INPUT_TYPES[entry.type])}
