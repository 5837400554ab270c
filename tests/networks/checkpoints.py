"""Small random checkpoints in transformers' layout, and what they compute, written naively."""

import json

import numpy as np
from safetensors.numpy import save_file
from scipy.special import erf, expit, softmax

WIDTH, HIDDEN, HEADS, BLOCKS, PATCH, SIDE = 32, 48, 4, 3, 4, 5
MEAN, STD = [0.4, 0.5, 0.6], [0.2, 0.3, 0.25]
ACTIVATIONS = {
    "gelu": lambda x: x * (1 + erf(x / 2**0.5)) / 2,
    "gelu_new": lambda x: x * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3))) / 2,
    "quick_gelu": lambda x: x * expit(1.702 * x),
}


def layer_names(config):
    if config["model_type"] == "vit":
        return "layernorm_before", "layernorm_after", "intermediate.dense", "output.dense"
    if config["use_swiglu_ffn"]:
        return "norm1", "norm2", "mlp.weights_in", "mlp.weights_out"
    return "norm1", "norm2", "mlp.fc1", "mlp.fc2"


def random_checkpoint(**changes):
    config = {
        "model_type": "dinov2",
        "hidden_size": WIDTH,
        "num_hidden_layers": BLOCKS,
        "num_attention_heads": HEADS,
        "num_channels": 3,
        "hidden_act": "gelu",
        "layer_norm_eps": 1e-2,
        "qkv_bias": True,
        "use_swiglu_ffn": False,
        "image_size": SIDE * PATCH,
    } | changes
    rng = np.random.default_rng(0)
    weights = {
        "embeddings.cls_token": rng.normal(size=(1, 1, WIDTH)),
        "embeddings.position_embeddings": rng.normal(size=(1, 1 + SIDE**2, WIDTH)),
    }

    def add(name, outputs, *inputs, bias=True):
        weight = rng.normal(size=(outputs, *inputs)) / np.prod(inputs) ** 0.5
        weights[f"{name}.weight"] = weight if inputs else 1 + weight / 5
        if bias:
            weights[f"{name}.bias"] = rng.normal(size=outputs) / 5

    if config["model_type"] == "dinov2_with_registers":
        weights["embeddings.register_tokens"] = rng.normal(size=(1, 4, WIDTH))
    add("embeddings.patch_embeddings.projection", WIDTH, config["num_channels"], PATCH, PATCH)
    add("layernorm", WIDTH)
    norm1, norm2, first, last = layer_names(config)
    for block in (f"encoder.layer.{index}" for index in range(BLOCKS)):
        add(f"{block}.{norm1}", WIDTH)
        add(f"{block}.{norm2}", WIDTH)
        for part in ("query", "key", "value"):
            add(f"{block}.attention.attention.{part}", WIDTH, WIDTH, bias=config["qkv_bias"])
        add(f"{block}.attention.output.dense", WIDTH, WIDTH)
        add(f"{block}.{first}", HIDDEN * (2 if config["use_swiglu_ffn"] else 1), WIDTH)
        add(f"{block}.{last}", WIDTH, HIDDEN)
        if config["model_type"] != "vit":
            for scale in ("layer_scale1", "layer_scale2"):
                weights[f"{block}.{scale}.lambda1"] = rng.normal(size=WIDTH)
    return config, {name: tensor.astype("float32") for name, tensor in weights.items()}


def write_checkpoint(folder, config, weights, shards=1):
    folder.mkdir(parents=True, exist_ok=True)
    channels = config["num_channels"]
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "preprocessor_config.json").write_text(
        json.dumps({"image_mean": MEAN[:channels], "image_std": STD[:channels]})
    )
    if shards == 1:
        save_file(weights, folder / "model.safetensors")
        return str(folder)
    places = {name: f"model-{index % shards}.safetensors" for index, name in enumerate(weights)}
    for shard in set(places.values()):
        save_file({name: weights[name] for name in weights if places[name] == shard}, folder / shard)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))
    return str(folder)


def naive_bicubic(grid, shape, antialias=False):
    a = -0.5 if antialias else -0.75

    def keys(x):
        if x <= 1:
            return (a + 2) * x**3 - (a + 3) * x**2 + 1
        return a * x**3 - 5 * a * x**2 + 8 * a * x - 4 * a if x < 2 else 0

    def taps(index, inputs, outputs):
        centre = (index + 0.5) * inputs / outputs - 0.5
        if antialias:
            return [(tap, keys(abs(tap - centre) / max(inputs / outputs, 1))) for tap in range(inputs)]
        first = int(np.floor(centre)) - 1
        return [(min(max(tap, 0), inputs - 1), keys(abs(tap - centre))) for tap in range(first, first + 4)]

    result = np.zeros((*shape, grid.shape[2]))
    for row, column in np.ndindex(shape):
        pairs = [
            (grid[y, x], u * v)
            for y, u in taps(row, grid.shape[0], shape[0])
            for x, v in taps(column, grid.shape[1], shape[1])
        ]
        result[row, column] = sum(value * weight for value, weight in pairs) / sum(
            weight for _, weight in pairs
        )
    return result


def naive_tokens(config, weights, image, depths):
    """(grid, summary), in float64."""

    def linear(x, name):
        return x @ weights[f"{name}.weight"].reshape(-1, x.shape[1]).T + weights.get(f"{name}.bias", 0)

    def norm(x, name):
        x = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + config["layer_norm_eps"])
        return x * weights[f"{name}.weight"] + weights[f"{name}.bias"]

    channels = config["num_channels"]
    pixels = ((image.astype(float) - MEAN[:channels]) / STD[:channels]).transpose(2, 0, 1)
    shape = image.shape[0] // PATCH, image.shape[1] // PATCH
    patches = [pixels[:, y * PATCH :, x * PATCH :][:, :PATCH, :PATCH].ravel() for y, x in np.ndindex(shape)]
    table = weights["embeddings.position_embeddings"][0]
    registers = weights.get("embeddings.register_tokens", np.zeros((1, 0, WIDTH)))[0]
    positions = naive_bicubic(table[1:].reshape(SIDE, SIDE, WIDTH), shape, antialias=len(registers) > 0)
    embedded = linear(np.array(patches), "embeddings.patch_embeddings.projection") + positions.reshape(
        -1, WIDTH
    )
    x = np.vstack([weights["embeddings.cls_token"][0] + table[0], registers, embedded])
    norm1, norm2, first, last = layer_names(config)
    outputs = []
    for block in (f"encoder.layer.{index}" for index in range(BLOCKS)):
        parts = [
            np.hsplit(linear(norm(x, f"{block}.{norm1}"), f"{block}.attention.attention.{part}"), HEADS)
            for part in ("query", "key", "value")
        ]
        heads = [
            softmax(q @ k.T / (WIDTH / HEADS) ** 0.5, axis=1) @ v for q, k, v in zip(*parts, strict=True)
        ]
        mixed = linear(np.hstack(heads), f"{block}.attention.output.dense")
        x = x + weights.get(f"{block}.layer_scale1.lambda1", 1) * mixed
        hidden = linear(norm(x, f"{block}.{norm2}"), f"{block}.{first}")
        if config["use_swiglu_ffn"]:
            hidden = hidden[:, :HIDDEN] * expit(hidden[:, :HIDDEN]) * hidden[:, HIDDEN:]
        else:
            hidden = ACTIVATIONS[config["hidden_act"]](hidden)
        x = x + weights.get(f"{block}.layer_scale2.lambda1", 1) * linear(hidden, f"{block}.{last}")
        outputs.append(norm(x, "layernorm"))
    tokens = np.hstack([outputs[depth - 1] for depth in depths])
    return tokens[1 + len(registers) :].reshape(*shape, -1), tokens[0]


def random_image(*shape):
    return np.random.default_rng(1).random(shape, "float32")


def cosines(a, b):
    return (a * b).sum(-1) / np.linalg.norm(a, axis=-1) / np.linalg.norm(b, axis=-1)
