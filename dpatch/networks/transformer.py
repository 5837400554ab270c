"""A vision transformer (Dosovitskiy et al. 2021; DINOv2: Oquab et al. 2024) as an ONNX graph.

    x = [class token + its position, registers, patch embeddings + their positions]
    x = x + scale₁ · attention(norm₁(x))      in each block
    x = x + scale₂ · feed_forward(norm₂(x))

The output of depth d is the final norm of x after block d. Weights are only ever combined element by
element, so the graph's bytes do not depend on the processor.
"""

import math
from typing import Any

import numpy as np
from onnx import ModelProto, TensorProto, helper, numpy_helper

from dpatch.errors import InputError
from dpatch.networks.checkpoint import EXPORT, Checkpoint
from dpatch.networks.graphs import serialise
from dpatch.networks.network import POSITIONS, About, Network

FUSED = "com.microsoft"  # the domain of ONNX Runtime's fused operators
ACTIVATIONS = {
    "gelu": "Gelu",
    "gelu_new": "FastGelu",
    "gelu_pytorch_tanh": "FastGelu",
    "quick_gelu": "QuickGelu",
}
LARGEST_CODE = 63  # with 7 bits, two products cannot saturate the 16-bit sums of processors without VNNI


def quantise(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(outputs, inputs) → int8 codes of that shape, and a scale for each output."""
    scales = np.abs(matrix).max(axis=1) / np.float32(LARGEST_CODE)
    scales[scales < np.finfo(np.float32).tiny] = 1
    return np.rint(matrix / scales[:, None]).astype(np.int8), scales


def build_transformer(checkpoint: Checkpoint, quantised: bool) -> Network:
    config = checkpoint.config
    builder = Builder(checkpoint, quantised)
    depths = tuple(range(1, config.num_hidden_layers + 1))
    kernel = checkpoint.weights.read(
        "embeddings.patch_embeddings.projection.weight", config.hidden_size, config.num_channels, None, None
    )
    leading, positions = read_embeddings(checkpoint, kernel.shape[2:])
    x = builder.embed(kernel, leading)
    for depth in depths:
        x = builder.block(x, f"encoder.layer.{depth - 1}")
        builder.output(builder.norm(x, "layernorm"))
    about = About(
        source=checkpoint.source,
        checksum=checkpoint.checksum,
        stride=kernel.shape[2],
        blocks=len(depths),
        depths=depths,
        widths=(config.hidden_size,) * len(depths),
        fixed_size=None,
        mean=checkpoint.mean,
        std=checkpoint.std,
        layouts=tuple("tokens" for _ in depths),
        strides=(kernel.shape[2],) * len(depths),
        leading_tokens=(leading.shape[1],) * len(depths),
        antialias=config.model_type == "dinov2_with_registers",
    )
    return Network(serialise(builder.model, checkpoint.weights.name), {POSITIONS: positions}, about)


def read_embeddings(checkpoint: Checkpoint, patch: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """The tokens before the patches (1, count, width), and the patches' positions (rows, columns, width)."""
    config, weights, width = checkpoint.config, checkpoint.weights, checkpoint.config.hidden_size
    positions = weights.read("embeddings.position_embeddings", 1, None, width)
    leading = weights.read("embeddings.cls_token", 1, 1, width) + positions[:, :1]
    if config.model_type == "dinov2_with_registers":
        leading = np.concatenate(
            [leading, weights.read("embeddings.register_tokens", 1, None, width)], axis=1
        )
    count = positions.shape[1] - 1
    rows = columns = math.isqrt(count)
    if isinstance(config.image_size, tuple):
        rows, columns = (side // patch[0] for side in config.image_size)
    if patch[0] != patch[1] or rows * columns != count:
        raise InputError(f"the patches of {weights.name} are not squares on a grid: {EXPORT}")
    return leading, positions[0, 1:].reshape(rows, columns, width)


class Builder:
    """Adds nodes to a model. Values go by their names, and are (1, tokens, width) unless stated."""

    def __init__(self, checkpoint: Checkpoint, quantised: bool) -> None:
        self.config, self.weights, self.width = (
            checkpoint.config,
            checkpoint.weights,
            checkpoint.config.hidden_size,
        )
        self.quantised = quantised
        self.model = ModelProto(
            ir_version=8, opset_import=[helper.make_opsetid("", 17), helper.make_opsetid(FUSED, 1)]
        )
        self.graph = self.model.graph
        self.graph.name = self.config.model_type

    def embed(self, kernel: np.ndarray, leading: np.ndarray) -> str:
        image = self.input("image", 1, self.config.num_channels, "height", "width")
        positions = self.input(POSITIONS, "patches", self.width)
        bias = self.weights.read("embeddings.patch_embeddings.projection.bias", self.width)
        maps = self.node("Conv", image, kernel, bias, strides=kernel.shape[2:])
        columns = self.node("Reshape", maps, np.array([1, self.width, -1], np.int64))
        patches = self.node("Add", self.node("Transpose", columns, perm=[0, 2, 1]), positions)
        return self.node("Concat", leading, patches, axis=1)

    def block(self, x: str, block: str) -> str:
        vit = self.config.model_type == "vit"
        norm1, norm2 = ("layernorm_before", "layernorm_after") if vit else ("norm1", "norm2")
        mixed = self.attention(self.norm(x, f"{block}.{norm1}"), f"{block}.attention.attention")
        x = self.residual(x, mixed, f"{block}.attention.output.dense", f"{block}.layer_scale1")
        normed = self.norm(x, f"{block}.{norm2}")
        if vit:
            hidden, last = self.perceptron(normed, f"{block}.intermediate.dense"), "output.dense"
        elif self.config.use_swiglu_ffn:
            hidden, last = self.swiglu(normed, f"{block}.mlp.weights_in"), "mlp.weights_out"
        else:
            hidden, last = self.perceptron(normed, f"{block}.mlp.fc1"), "mlp.fc2"
        return self.residual(x, hidden, f"{block}.{last}", f"{block}.layer_scale2")

    def attention(self, x: str, name: str) -> str:
        """Query, key and value come from one product, so that x is quantised once."""
        parts = [
            self.layer(f"{name}.{part}", self.width, self.config.qkv_bias)
            for part in ("query", "key", "value")
        ]
        matrices, biases = zip(*parts, strict=True)
        packed = self.linear(x, np.concatenate(matrices), np.concatenate(biases))
        heads = self.config.num_attention_heads
        return self.node("MultiHeadAttention", *self.split(packed, 3), domain=FUSED, num_heads=heads)

    def perceptron(self, x: str, name: str) -> str:
        return self.node(ACTIVATIONS[self.config.hidden_act], self.linear(x, *self.layer(name)), domain=FUSED)

    def swiglu(self, x: str, name: str) -> str:
        gate, value = self.split(self.linear(x, *self.layer(name)), 2)
        return self.node("Mul", self.node("QuickGelu", gate, domain=FUSED, alpha=1.0), value)  # SiLU

    def residual(self, x: str, branch: str, name: str, layer_scale: str) -> str:
        """x + scale · linear(branch), with DINOv2's layer scale folded into the weights."""
        matrix = self.weights.read(f"{name}.weight", self.width, None)
        bias = self.weights.read(f"{name}.bias", self.width)
        if self.config.model_type != "vit":
            scale = self.weights.read(f"{layer_scale}.lambda1", self.width)
            matrix, bias = matrix * scale[:, None], bias * scale
        return self.node("Add", x, self.linear(branch, matrix, bias))

    def norm(self, x: str, name: str) -> str:
        gain, bias = (self.weights.read(f"{name}.{part}", self.width) for part in ("weight", "bias"))
        return self.node("LayerNormalization", x, gain, bias, epsilon=self.config.epsilon)

    def layer(
        self, name: str, outputs: int | None = None, biased: bool = True
    ) -> tuple[np.ndarray, np.ndarray]:
        """The matrix (outputs, width) and the bias of a linear layer."""
        matrix = self.weights.read(f"{name}.weight", outputs, self.width)
        return matrix, self.weights.read(f"{name}.bias", len(matrix)) if biased else np.zeros_like(
            matrix[:, 0]
        )

    def linear(self, x: str, matrix: np.ndarray, bias: np.ndarray) -> str:
        if not self.quantised:
            return self.node("Add", self.node("MatMul", x, matrix.T), bias)
        codes, scales = quantise(matrix)
        return self.node("DynamicQuantizeMatMul", x, codes.T, scales, "", bias, domain=FUSED)

    def split(self, x: str, parts: int) -> list[str]:
        names = [f"{x}.{part}" for part in range(parts)]
        self.graph.node.append(helper.make_node("Split", [x], names, axis=2))
        return names

    def node(self, operator: str, *inputs: str | np.ndarray, **attributes: Any) -> str:
        names = [value if isinstance(value, str) else self.constant(value) for value in inputs]
        result = f"{operator}{len(self.graph.node)}"
        self.graph.node.append(helper.make_node(operator, names, [result], **attributes))
        return result

    def constant(self, array: np.ndarray) -> str:
        name = f"constant{len(self.graph.initializer)}"
        self.graph.initializer.append(numpy_helper.from_array(array, name))
        return name

    def input(self, name: str, *shape: int | str) -> str:
        self.graph.input.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, shape))
        return name

    def output(self, name: str) -> None:
        self.graph.output.append(
            helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, "tokens", self.width])
        )
