"""Reads a checkpoint in transformers' layout: its configuration, normalisation and safetensors."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal, Protocol, TypeVar

import ml_dtypes  # noqa: F401  (teaches NumPy bfloat16)
import msgspec
import numpy as np
from safetensors import SafetensorError, safe_open

from dpatch.errors import InputError

MODEL_TYPES = ("dinov2", "dinov2_with_registers", "vit")
IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
EXPORT = "export it to an .onnx file, as docs/networks.md shows"

Positive = Annotated[int, msgspec.Meta(gt=0)]
Spread = Annotated[float, msgspec.Meta(gt=0)]
Record = TypeVar("Record")


class Files(Protocol):
    """Where a checkpoint lies. `name` is for messages, `source` for the record."""

    name: str

    @property
    def source(self) -> str: ...

    def find(self, *filenames: str) -> Path | None: ...


class Folder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.name = str(path)
        self.source = path.resolve().name

    def find(self, *filenames: str) -> Path | None:
        return next((self.path / name for name in filenames if (self.path / name).is_file()), None)


class Kind(msgspec.Struct):
    model_type: str | None = None
    architecture: str = "unknown"  # timm's field


class Config(msgspec.Struct):
    """The fields of config.json that the graph depends on, with transformers' defaults."""

    model_type: str
    hidden_size: Positive = 768
    num_hidden_layers: Positive = 12
    num_attention_heads: Positive = 12
    num_channels: Literal[1, 3] = 3
    hidden_act: Literal["gelu", "gelu_new", "gelu_pytorch_tanh", "quick_gelu"] = "gelu"
    image_size: int | tuple[int, int] = (
        224  # not Positive: in a union with a tuple, that crashes msgspec 0.23
    )
    layer_norm_eps: float | None = None
    qkv_bias: bool = True
    use_swiglu_ffn: bool = False

    @property
    def epsilon(self) -> float:
        return self.layer_norm_eps or (1e-12 if self.model_type == "vit" else 1e-6)


class Preprocessor(msgspec.Struct):
    do_normalize: bool = True
    image_mean: Annotated[list[float], msgspec.Meta(min_length=1)] | float | None = None
    image_std: Annotated[list[Spread], msgspec.Meta(min_length=1)] | Spread | None = None


class ShardIndex(msgspec.Struct):
    weight_map: dict[str, Annotated[str, msgspec.Meta(pattern=r"^[^/\\]+\.safetensors$")]]


class Weights:
    """Tensors by their names in the bare model, read one at a time."""

    def __init__(self, name: str, paths: Sequence[Path]) -> None:
        self.name = name
        self.places: dict[str, tuple[Path, str]] = {}
        for path in paths:
            with reading(path), safe_open(path, "numpy") as file:
                for key in file.keys():  # noqa: SIM118  (it is no dictionary)
                    prefix, _, rest = key.partition(".")
                    self.places[rest if prefix in MODEL_TYPES else key] = path, key

    def read(self, name: str, *shape: int | None) -> np.ndarray:
        """A tensor in float32, which must have this shape. None stands for any length."""
        if name not in self.places:
            raise InputError(f"{self.name} lacks the tensor {name}: {EXPORT}")
        path, key = self.places[name]
        with reading(path), safe_open(path, "numpy") as file:
            dtype = file.get_slice(key).get_dtype()
            if dtype not in ("F16", "BF16", "F32", "F64"):
                raise InputError(f"{self.name} stores {name} as {dtype}: give the unquantised checkpoint")
            tensor = file.get_tensor(key).astype(np.float32, copy=False)
        if tensor.ndim != len(shape) or any(
            n not in (None, m) for n, m in zip(shape, tensor.shape, strict=True)
        ):
            raise InputError(
                f"{name} of {self.name} has the shape {tensor.shape}, which does not fit config.json: "
                "take both from the same checkpoint"
            )
        if not np.isfinite(tensor).all():
            raise InputError(f"{name} of {self.name} is not finite: give another checkpoint")
        return tensor


@dataclass(frozen=True)
class Checkpoint:
    source: str
    checksum: str
    config: Config
    weights: Weights
    mean: tuple[float, ...]
    std: tuple[float, ...]


def read_checkpoint(files: Files) -> Checkpoint:
    """Judges the configuration first, so that the weights of an unsupported model are never fetched."""
    config = read_config(files)
    default = ((0.5,), (0.5,)) if config.model_type == "vit" else IMAGENET
    mean, std = read_normalisation(files, config.num_channels, default)
    paths = find_weights(files)
    return Checkpoint(files.source, checksum(paths), config, Weights(files.name, paths), mean, std)


def read_config(files: Files) -> Config:
    path = files.find("config.json")
    if path is None:
        raise InputError(
            f"{files.name} has no config.json: give a checkpoint in transformers' layout, or {EXPORT}"
        )
    kind = read_json(path, Kind)
    if kind.model_type not in MODEL_TYPES:
        raise InputError(
            f"{files.name} is of the type {kind.model_type or kind.architecture}, "
            f"not DINOv2 or ViT in transformers' layout: {EXPORT}"
        )
    config = read_json(path, Config, EXPORT)
    if config.hidden_size % config.num_attention_heads:
        raise InputError(f"num_attention_heads does not divide hidden_size in {files.name}: {EXPORT}")
    return config


def read_normalisation(
    files: Files, channels: int, default: tuple[Sequence[float], Sequence[float]] = IMAGENET
) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """The mean and the standard deviation of each channel."""

    def for_each_channel(given: list[float] | float | None, otherwise: Sequence[float]) -> tuple[float, ...]:
        values = np.atleast_1d(otherwise if given is None else given)
        return tuple(values.tolist()) if len(values) == channels else (float(values.mean()),) * channels

    path = files.find("preprocessor_config.json")
    settings = read_json(path, Preprocessor) if path else Preprocessor()
    if not settings.do_normalize:
        return (0.0,) * channels, (1.0,) * channels
    return for_each_channel(settings.image_mean, default[0]), for_each_channel(settings.image_std, default[1])


def find_weights(files: Files) -> list[Path]:
    path = files.find("model.safetensors", "model.safetensors.index.json")
    if path is None:
        raise InputError(
            f"{files.name} has no model.safetensors, and pickles are never loaded: "
            "write it to a folder with transformers' save_pretrained, and give that folder"
        )
    if path.suffix == ".safetensors":
        return [path]
    paths = []
    for name in sorted(set(read_json(path, ShardIndex).weight_map.values())):
        if (shard := files.find(name)) is None:
            raise InputError(f"{files.name} lacks {name}: fetch the whole checkpoint")
        paths.append(shard)
    return paths


def checksum(paths: Iterable[Path]) -> str:
    digest = hashlib.sha256()
    for path in paths:
        with reading(path), path.open("rb") as file:
            while block := file.read(1 << 20):
                digest.update(block)
    return digest.hexdigest()


def read_json(path: Path, record: type[Record], advice: str = "correct it, or fetch it again") -> Record:
    with reading(path, advice):
        return msgspec.json.decode(path.read_bytes(), type=record)


@contextmanager
def reading(path: Path, advice: str = "delete it and fetch it again") -> Iterator[None]:
    try:
        yield
    except (OSError, SafetensorError, msgspec.DecodeError) as error:
        raise InputError(f"cannot read {path} ({first_line(error)}): {advice}") from error


def first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0][:200] or type(error).__name__
