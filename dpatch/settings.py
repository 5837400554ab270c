"""Every setting, defined once for Python, the command line and TOML."""

import difflib
import os
import tomllib
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields, replace
from pathlib import Path
from typing import Any

from dpatch.errors import InputError
from dpatch.setting_kinds import (
    CHANNEL,
    COLUMN,
    CONDITIONS,
    FLAG,
    FOLDER,
    LONGEST_SIDE,
    MOST_CHANNELS,
    Kind,
    as_encoding,
    byte_count,
    items_of,
    one_of,
    real_number,
    rising_pair,
    several,
    table_name,
    whole_number,
    window_sides,
)

TANGENTS = ("shift-x", "shift-y", "scale", "rotate", "stretch", "shear", "brightness", "thickness")

# How files are read, which may differ from one run of a model to the next.
READ_WITH = ("value_range", "frames", "tile", "downsample", "mpp", "skip_blank", "channels")

_NOT_STORED = ("table", "run")


def _partner(value: Any) -> dict[str, Any]:
    own = checked(dict(value))
    if shared := [name for name in own if STAGE[name] in ("job", "images", "combination", *_NOT_STORED)]:
        raise InputError(f"a partner shares {shared[0]} with the model; move it out of the partner's table")
    return own


def _setting(default: Any, stage: str, kind: Kind, help: str, only: Mapping[str, Any] | None = None) -> Any:
    """The setting has an effect `only` where each of these other settings is, or lists, one of the values."""
    return field(default=default, metadata={"stage": stage, "kind": kind, "help": help, "only": only or {}})


_LOGLINEAR, _VARIANCE = {"rule": {"loglinear", "fisher"}}, {"points": {"variance"}}
_NETWORK = {"descriptor": {"network"}}


@dataclass(frozen=True)
class Settings:
    """A whole recipe. A setting belongs to the first stage whose result depends on it."""

    preset: str = _setting(
        "auto",
        "job",
        one_of("auto", "koelsch2004", "deselaers2005"),
        "The recipe that fills in whatever is not given.",
    )
    task: str = _setting(
        "classify", "job", one_of("classify", "anomaly"), "Tell classes apart, or defects from good images."
    )
    seed: int = _setting(0, "job", whole_number(0, 2**31 - 1), "Seed of every random choice.")

    value_range: tuple[float, float] | None = _setting(
        None,
        "images",
        Kind("two rising numbers, LOW,HIGH", rising_pair),
        "The pixel values that mean black and white.",
    )
    frames: str = _setting(
        "refuse",
        "images",
        one_of("refuse", "first", "middle", "mean", "max"),
        "What to do with several pages or frames, and how to join channels.",
    )
    size: int = _setting(
        0, "images", whole_number(0, LONGEST_SIDE), "Scale the shorter side to this; 0 keeps it."
    )
    height: int = _setting(
        0, "images", whole_number(0, LONGEST_SIDE), "Scale the height to this, in place of size."
    )

    tile: int | None = _setting(
        None,
        "images",
        whole_number(0, 2048),
        "Cut every image into tiles of this side; 0 leaves even slides whole.",
    )
    downsample: float | None = _setting(
        None, "images", real_number(0.05, 4096), "Pixels at full resolution for each pixel of a tile."
    )
    mpp: float | None = _setting(
        None,
        "images",
        real_number(1e-6, 10**9),
        "Microns for each pixel of a tile, where a file states its own.",
    )
    skip_blank: bool | None = _setting(
        None, "images", FLAG, "Skip tiles of blank glass; by default in slides alone."
    )
    channels: tuple[str, ...] = _setting(
        (), "images", several(CHANNEL, least=0, most=MOST_CHANNELS), "Take only these channels."
    )
    bands: int = _setting(
        0,
        "images",
        whole_number(0, MOST_CHANNELS),
        "How many channels images have, unless 1 or 3; `fit` finds out.",
    )

    descriptor: str = _setting(
        "pixels", "points", table_name("pixels", "network"), "What a patch's vector is made from."
    )
    network: str | None = _setting(
        None,
        "points",
        Kind("dinov2-small, a hub name, a checkpoint's folder, an .onnx file or none", os.fspath),
        "A pretrained network, whose tokens are patches.",
        _NETWORK,
    )
    network_size: int = _setting(
        224,
        "points",
        whole_number(0, 2048),
        "The network gets the area of a square of this side; 0 keeps the size.",
        _NETWORK,
    )
    depths: tuple[int, ...] = _setting(
        (),
        "projection",
        several(whole_number(1), least=0),
        "The network's depths to take; empty for six, evenly spaced.",
        _NETWORK,
    )
    blend: bool = _setting(
        False,
        "projection",
        FLAG,
        "Average the depths' tokens; by default all but the first quarter.",
        _NETWORK,
    )
    colour: bool = _setting(False, "points", FLAG, "Keep colour.")
    augment: str = _setting(
        "none",
        "points",
        one_of("none", "mirror", "turn", "rotate", "spin"),
        "Also train on copies: mirrored, quarter-turned, both or, for anomalies, turned in eighths.",
    )
    two_bin: bool = _setting(
        False, "points", FLAG, "Map an image's minimum, median and maximum to 0, 1/2 and 1."
    )
    patch_size: int = _setting(11, "points", whole_number(2, 64), "Side of a patch, in pixels.")
    scales: tuple[int, ...] = _setting(
        (),
        "points",
        Kind("up to 32 sides, as 8,16,32 or SMALLEST:STEP:LARGEST", window_sides),
        "Sides of the windows that are rescaled to patch_size; empty for that size alone.",
    )
    points: tuple[str, ...] = _setting(
        ("variance",),
        "points",
        several(one_of("variance", "salient", "grid", "dense", "even", "tapered"), most=6),
        "Where patches are taken.",
    )
    threshold: float = _setting(
        0.001,
        "points",
        real_number(0),
        "Least variance of a variance point, for grey from 0 to 1.",
        _VARIANCE,
    )
    patches: int = _setting(
        1000,
        "points",
        whole_number(1, 1_000_000),
        "Most variance or even points in an image.",
        {"points": {"variance", "even"}},
    )
    least_patches: int = _setting(
        1,
        "points",
        whole_number(1, 1_000_000),
        "Fewest variance points, even below the threshold.",
        _VARIANCE,
    )
    salient_points: int = _setting(
        1000,
        "points",
        whole_number(1, 1_000_000),
        "Most salient points in an image, per scale.",
        {"points": {"salient"}},
    )
    stride: int = _setting(
        1,
        "points",
        whole_number(1, LONGEST_SIDE),
        "Spacing of dense points and of candidates for variance points.",
    )
    margin: int = _setting(
        0,
        "points",
        whole_number(0, 32),
        "How far those patches may reach past the border, up to half a patch.",
    )
    padding: str = _setting(
        "border",
        "points",
        one_of("border", "zero"),
        "What lies outside an image: the median of its border, or 0.",
    )

    sobel: bool = _setting(False, "projection", FLAG, "Use the two Sobel responses in place of the pixels.")
    normalise: bool = _setting(False, "projection", FLAG, "Normalise each patch's brightness and contrast.")
    appearance: bool = _setting(
        False,
        "projection",
        FLAG,
        "Cut patches in grey, and add their brightness, colour and contrast as dimensions.",
    )
    reduction: str = _setting(
        "pca", "projection", one_of("pca", "dct", "sketch", "none"), "How a patch becomes a vector."
    )
    dimensions: int = _setting(
        40, "projection", whole_number(1, 4096), "Coefficients to keep, at most all of a patch's."
    )
    whiten: bool = _setting(False, "projection", FLAG, "Give the coefficients about equal variance.")
    position: float = _setting(
        0.0, "projection", real_number(0, 100), "Weight of a patch's position, as two more dimensions."
    )

    rule: str = _setting(
        "kernel",
        "rule",
        table_name("vote", "kernel", "nearest", "naive-bayes", "gaussian", "loglinear", "fisher", "novelty"),
        "The decision rule.",
    )
    views: str = _setting(
        "none",
        "rule",
        one_of("none", "mirror", "turn", "rotate"),
        "Pool each image with its mirror image, its four quarter turns, or all eight of both.",
    )

    false_alarms: float = _setting(
        0.01,
        "rule",
        real_number(1e-6, 0.5),
        "Share of good images that may be flagged.",
        {"task": {"anomaly"}},
    )

    distance: str = _setting(
        "euclidean",
        "index",
        one_of("euclidean", "tangent"),
        "Distance between patches, for vote and kernel.",
    )
    tangents: tuple[str, ...] = _setting(
        TANGENTS[:7],
        "index",
        several(one_of(*TANGENTS), most=8),
        "The changes that the tangent distance ignores.",
        {"distance": {"tangent"}},
    )
    index: str = _setting(
        "auto", "index", one_of("auto", "nndescent", "scan", "exact"), "How nearest patches are found."
    )
    recall: float = _setting(
        0.95,
        "index",
        real_number(0.1, 1),
        "Share of true nearest neighbours that the index must find.",
        {"index": {"auto", "nndescent", "scan"}},
    )
    shard_size: int = _setting(
        0, "index", whole_number(0, 2**24), "Most vectors in an index shard; 0 goes by their number."
    )
    kernel_width: float | None = _setting(
        None,
        "rule",
        real_number(0),
        "Lambda of the kernel rule; chosen on training images if not given.",
        {"rule": {"kernel"}},
    )

    clusters: int = _setting(
        4096, "histograms", whole_number(1, 2**20), "Size of the codebook, for the histogram rules."
    )
    assignment: str = _setting(
        "hard",
        "histograms",
        one_of("hard", "soft"),
        "Count a patch for its nearest cluster, or for all near ones.",
    )
    pooling: tuple[int, ...] = _setting(
        (1,),
        "histograms",
        several(whole_number(1, 16), most=4),
        "Grids over the image whose every square gets a histogram, such as 1,3.",
    )
    square_root: bool = _setting(False, "histograms", FLAG, "Take the square root of each bin.")
    priors: str = _setting(
        "equal", "rule", one_of("equal", "observed"), "Class priors of the linear rules and of calibration."
    )
    prior_variance: float | None = _setting(
        None,
        "rule",
        Kind(
            "0, or a number from 1e-06 to 1e12",
            lambda value: real_number(0).convert(value) and real_number(1e-6, 10**12).convert(value),
        ),
        "Variance of loglinear's Gaussian prior; chosen on training images if not given, or 0.",
        _LOGLINEAR,
    )
    squeeze: float = _setting(
        0.0,
        "rule",
        real_number(0, 100),
        "Precision of a Gaussian prior on the training images' scores.",
        _LOGLINEAR,
    )
    solver: str = _setting(
        "lbfgs", "rule", one_of("lbfgs", "gis"), "How loglinear is trained.", {"rule": {"loglinear"}}
    )
    max_passes: int = _setting(
        1000, "rule", whole_number(1), "Most passes over the histograms for one loglinear fit.", _LOGLINEAR
    )

    calibrate: bool = _setting(
        False, "combination", FLAG, "Calibrate probabilities on held-out training images."
    )
    partner: Mapping[str, Any] | None = _setting(
        None,
        "combination",
        Kind("a table of settings", _partner),
        "A second recipe, as its differences from this one, whose scores are added.",
    )
    partner_share: float = _setting(
        0.5, "combination", real_number(0, 1), "The partner's share of the combined score."
    )

    path_column: str | None = _setting(None, "table", COLUMN, "The table's column that names the images.")
    label_column: str | None = _setting(
        None, "table", COLUMN, "The table's column of labels, or its one-hot columns as A,B,C."
    )
    group_column: str | None = _setting(
        None, "table", COLUMN, "The table's column of patients or other groups; none for no groups."
    )
    image_folder: str | None = _setting(None, "table", FOLDER, "Where the images that a table names lie.")
    where: tuple[str, ...] = _setting((), "table", CONDITIONS, "Take only these rows of a table.")
    encoding: str | None = _setting(
        None,
        "table",
        Kind("an encoding, such as cp1252 or utf-16", as_encoding),
        "Of a CSV file that is not UTF-8.",
    )
    label_spellings: str = _setting(
        "refuse",
        "table",
        one_of("refuse", "merge", "keep"),
        "What to do with labels that differ only in case or number form.",
    )

    workdir: str | None = _setting(None, "run", FOLDER, "Where temporary files go. Workers must reach it.")
    memory: int | None = _setting(
        None, "run", Kind("a size of at least 100MB, such as 4GB", byte_count), "Memory of one worker."
    )
    wait: float = _setting(30.0, "run", real_number(0), "Seconds to wait for a cluster's first worker.")

    def __post_init__(self) -> None:
        if 0 < self.shard_size < 64:
            raise InputError(f"shard_size cannot be {self.shard_size}; give 64 or more")
        if 0 < (self.tile or 0) < 8:
            raise InputError(f"tile cannot be {self.tile}; give 8 or more")
        if self.patch_values > 4096:
            raise InputError(
                f"a patch would have {self.patch_values:,} values, and the limit is 4,096; lower patch_size, "
                "and use scales for larger windows"
            )
        if self.descriptor == "network" and not self.network:
            raise InputError("the descriptor network needs one; give --network dinov2-small")
        if self.descriptor == "network" and (
            self.distance == "tangent" or self.reduction == "dct" or self.appearance
        ):
            raise InputError("a network's tokens have no tangents, DCT or appearance; leave that setting out")
        if self.sobel and self.views != "none":
            raise InputError("Sobel responses cannot be pooled over views; use augment in place of views")
        if self.augment == "spin" and self.task != "anomaly":
            raise InputError("only the task anomaly turns copies in eighths; give augment rotate")
        if self.partner:
            self.members()

    @property
    def keeps_colour(self) -> bool:
        """Whether the model's images are in colour, because one of its members uses that."""
        return self.colour or bool(self.partner and self.partner.get("colour"))

    @property
    def colours(self) -> int:
        """The channels of an image that keeps them."""
        return self.bands or 3

    @property
    def patch_channels(self) -> int:
        return (self.colours if self.colour and not self.appearance else 1) * (2 if self.sobel else 1)

    @property
    def patch_values(self) -> int:
        return self.patch_size**2 * self.patch_channels

    @property
    def appearance_values(self) -> int:
        return (self.colours + 1 if self.colour else 2) * self.appearance

    def coefficients(self, values: int) -> int:
        """How many are kept of a patch with so many values."""
        return values if self.reduction == "none" else min(self.dimensions, values)

    @property
    def vector_size(self) -> int:
        """Of a patch of pixels."""
        return self.coefficients(self.patch_values) + self.appearance_values + (2 if self.position else 0)

    @property
    def bins(self) -> int:
        return self.clusters * sum(side**2 for side in self.pooling)

    def of_stages(self, *stages: str) -> dict[str, Any]:
        return {name: getattr(self, name) for name, stage in STAGE.items() if stage in stages}

    def effective(self, *stages: str) -> dict[str, Any]:
        """The settings of these stages that have an effect and are not at their defaults.

        A key made of them stays when dpatch gains a setting, and when an idle one changes.
        """

        def applies(name: str) -> bool:
            only = FIELDS[name].metadata["only"]
            return all(values.intersection(items_of(getattr(self, other))) for other, values in only.items())

        values = self.of_stages(*stages).items()
        return {name: value for name, value in values if value != FIELDS[name].default and applies(name)}

    def members(self) -> list["Settings"]:
        """The recipes that a model with these settings combines."""
        alone = replace(self, partner=None) if self.partner else self
        return [alone, replace(alone, **self.partner)] if self.partner else [alone]

    def stored(self) -> dict[str, Any]:
        """As plain data, without what concerns only one run."""
        return {
            name: value
            for name, value in asdict(self).items()
            if value is not None and STAGE[name] not in _NOT_STORED
        }

    @staticmethod
    def of(options: Mapping[str, Any]) -> "Settings":
        return Settings(**checked(options))


FIELDS = {entry.name: entry for entry in fields(Settings)}
STAGE: dict[str, str] = {name: entry.metadata["stage"] for name, entry in FIELDS.items()}


def checked(options: Mapping[str, Any]) -> dict[str, Any]:
    """The options that were given, each converted to its setting's type. None counts as not given."""
    converted = {}
    for spelling, value in options.items():
        name = str(spelling).strip().lower().replace("-", "_")
        if name not in FIELDS:
            close = difflib.get_close_matches(name, FIELDS, n=1)
            mend = f"did you mean {close[0]}?" if close else "`dpatch fit --help` lists them"
            raise InputError(f"there is no setting {spelling!r}; {mend}")
        if value is None:
            continue
        kind: Kind = FIELDS[name].metadata["kind"]
        try:
            converted[name] = kind.convert(value)
        except InputError:
            raise
        except (ValueError, TypeError, OverflowError):
            raise InputError(f"{name} cannot be {value!r}; give {kind.words}") from None
    return converted


def read_config(path: str | os.PathLike[str]) -> dict[str, Any]:
    """The options in a TOML file."""
    try:
        return checked(tomllib.loads(Path(path).read_text(encoding="utf-8-sig")))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}; give a TOML file of settings") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise InputError(f'{path} is not valid TOML: {error}; write lines such as rule = "kernel"') from None
