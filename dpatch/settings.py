"""Every setting, defined once for Python, the command line and TOML."""

import difflib
import math
import numbers
import os
import tomllib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict, dataclass, field, fields, replace
from pathlib import Path
from typing import Any, TypeVar

from dpatch.errors import InputError

T = TypeVar("T")

TANGENTS = ("shift-x", "shift-y", "scale", "rotate", "stretch", "shear", "brightness", "thickness")

_NOT_STORED = ("table", "run")

# The longest side of a working image. A patch's id has 14 bits for each coordinate.
LONGEST_SIDE = 8192


@dataclass(frozen=True)
class Kind:
    """What a setting takes: in words, and as a function that converts a value or raises ValueError."""

    words: str
    convert: Callable[[Any], Any]


def _number(low: float, high: float = math.inf, *, whole: bool = False) -> Kind:
    def convert(value: Any) -> float:
        if isinstance(value, bool) or not isinstance(value, str | numbers.Real):
            raise ValueError
        number = float(value)
        if not (math.isfinite(number) and low <= number <= high) or (whole and number % 1):
            raise ValueError
        return int(number) if whole else number

    bounds = f"of at least {low:g}" if high == math.inf else f"from {low:g} to {high:,}"
    return Kind(f"a {'whole ' if whole else ''}number {bounds}", convert)


def _whole(low: int, high: float = math.inf) -> Kind:
    return _number(low, high, whole=True)


def _one_of(*choices: str) -> Kind:
    return Kind(
        "one of " + ", ".join(choices), lambda value: choices[choices.index(str(value).strip().lower())]
    )


def _name(*usual: str) -> Kind:
    """A name in a table that programs may add to. Whoever has the table checks it, with `chosen`."""
    return Kind(_one_of(*usual).words, lambda value: str(value).strip().lower())


def chosen(table: Mapping[str, T], setting: str, name: str) -> T:
    if name not in table:
        raise InputError(f"{setting} cannot be {name!r}; give {_one_of(*table).words}")
    return table[name]


def _items(value: Any) -> list[Any]:
    if isinstance(value, str):
        return [item for item in value.split(",") if item.strip()]
    return list(value) if isinstance(value, Iterable) else [value]


def _several(item: Kind, least: int = 1, most: int = 32) -> Kind:
    def convert(value: Any) -> tuple[Any, ...]:
        converted = tuple(dict.fromkeys(map(item.convert, _items(value))))
        if not least <= len(converted) <= most:
            raise ValueError
        return converted

    return Kind(f"a list of up to {most} items, each {item.words}", convert)


def _scales(value: Any) -> tuple[int, ...]:
    side = _whole(2, LONGEST_SIDE)
    if isinstance(value, str) and ":" in value:
        smallest, step, largest = value.split(":")
        value = range(side.convert(smallest), side.convert(largest) + 1, _whole(1).convert(step))
        return _several(side).convert(value)
    return tuple(sorted(_several(side, least=0).convert(value)))


def _value_range(value: Any) -> tuple[float, float]:
    low, high = map(_number(-math.inf).convert, _items(value))
    if low >= high:
        raise ValueError
    return low, high


def _bytes(value: Any) -> int:
    from dask.utils import parse_bytes

    return int(_number(1e8).convert(parse_bytes(value)))


def _text(value: Any) -> str:
    if isinstance(value, bool) or not isinstance(value, str | int) or not str(value).strip():
        raise ValueError
    return str(value).strip()


def _conditions(value: Any) -> tuple[str, ...]:
    if isinstance(value, Mapping):
        value = [
            f"{column}={cell}"
            for column, cells in value.items()
            for cell in ([cells] if isinstance(cells, str) else _items(cells))
        ]
    conditions = tuple(map(_text, [value] if isinstance(value, str) else value))
    if not all(condition.find("=") > 0 for condition in conditions):
        raise ValueError
    return conditions


def _encoding(value: Any) -> str:
    try:
        "".encode(name := _text(value))
    except LookupError:
        raise ValueError from None
    return name


def _partner(value: Any) -> dict[str, Any]:
    own = checked(dict(value))
    if shared := [name for name in own if STAGE[name] in ("job", "images", "combination", *_NOT_STORED)]:
        raise InputError(f"a partner shares {shared[0]} with the model; move it out of the partner's table")
    return own


FLAG = Kind("true or false", lambda value: bool((False, True).index(value)))
CONDITIONS = Kind("COLUMN=VALUE, once or several times", _conditions)
_COLUMN = Kind("a column's name, or its number from 1", _text)
_FOLDER = Kind("a folder or URL", os.fspath)


def _setting(default: Any, stage: str, kind: Kind, help: str, only: Mapping[str, Any] | None = None) -> Any:
    """The setting has an effect `only` where each of these other settings is, or lists, one of the values."""
    return field(default=default, metadata={"stage": stage, "kind": kind, "help": help, "only": only or {}})


_LOGLINEAR, _VARIANCE = {"rule": {"loglinear"}}, {"points": {"variance"}}


@dataclass(frozen=True)
class Settings:
    """A whole recipe. A setting belongs to the first stage whose result depends on it."""

    preset: str = _setting(
        "auto",
        "job",
        _one_of("auto", "koelsch2004", "deselaers2005"),
        "The recipe that fills in whatever is not given.",
    )
    seed: int = _setting(0, "job", _whole(0, 2**31 - 1), "Seed of every random choice.")

    value_range: tuple[float, float] | None = _setting(
        None,
        "images",
        Kind("two rising numbers, LOW,HIGH", _value_range),
        "The pixel values that mean black and white.",
    )
    frames: str = _setting(
        "refuse",
        "images",
        _one_of("refuse", "first", "middle", "mean", "max"),
        "What to do with several pages, or more than four channels.",
    )
    size: int = _setting(0, "images", _whole(0, LONGEST_SIDE), "Scale the shorter side to this; 0 keeps it.")
    height: int = _setting(
        0, "images", _whole(0, LONGEST_SIDE), "Scale the height to this, in place of size."
    )

    descriptor: str = _setting("pixels", "points", _name("pixels"), "What a patch's vector is made from.")
    colour: bool = _setting(False, "points", FLAG, "Keep colour.")
    augment: str = _setting(
        "none",
        "points",
        _one_of("none", "mirror", "rotate"),
        "Also train on mirrored copies, or on all eight mirrored and quarter-turned ones.",
    )
    two_bin: bool = _setting(
        False, "points", FLAG, "Map an image's minimum, median and maximum to 0, 1/2 and 1."
    )
    patch_size: int = _setting(11, "points", _whole(2, 64), "Side of a patch, in pixels.")
    scales: tuple[int, ...] = _setting(
        (),
        "points",
        Kind("up to 32 sides, as 8,16,32 or SMALLEST:STEP:LARGEST", _scales),
        "Sides of the windows that are rescaled to patch_size; empty for that size alone.",
    )
    points: tuple[str, ...] = _setting(
        ("variance",),
        "points",
        _several(_one_of("variance", "salient", "grid", "dense", "even"), most=5),
        "Where patches are taken.",
    )
    threshold: float = _setting(
        0.001, "points", _number(0), "Least variance of a variance point, for grey from 0 to 1.", _VARIANCE
    )
    patches: int = _setting(
        1000,
        "points",
        _whole(1, 1_000_000),
        "Most variance or even points in an image.",
        {"points": {"variance", "even"}},
    )
    least_patches: int = _setting(
        1, "points", _whole(1, 1_000_000), "Fewest variance points, even below the threshold.", _VARIANCE
    )
    salient_points: int = _setting(
        1000,
        "points",
        _whole(1, 1_000_000),
        "Most salient points in an image, per scale.",
        {"points": {"salient"}},
    )
    stride: int = _setting(
        1, "points", _whole(1, LONGEST_SIDE), "Spacing of dense points and of candidates for variance points."
    )
    margin: int = _setting(
        0, "points", _whole(0, 32), "How far those patches may reach past the border, up to half a patch."
    )
    padding: str = _setting(
        "border",
        "points",
        _one_of("border", "zero"),
        "What lies outside an image: the median of its border, or 0.",
    )

    sobel: bool = _setting(False, "projection", FLAG, "Use the two Sobel responses in place of the pixels.")
    normalise: bool = _setting(False, "projection", FLAG, "Normalise each patch's brightness and contrast.")
    reduction: str = _setting("pca", "projection", _one_of("pca", "dct"), "How a patch becomes a vector.")
    dimensions: int = _setting(
        40, "projection", _whole(1, 4096), "Coefficients to keep, at most all of a patch's."
    )
    whiten: bool = _setting(False, "projection", FLAG, "Give the coefficients about equal variance.")
    position: float = _setting(
        0.0, "projection", _number(0, 100), "Weight of a patch's position, as two more dimensions."
    )

    rule: str = _setting(
        "kernel",
        "rule",
        _name("vote", "kernel", "nearest", "naive-bayes", "gaussian", "loglinear"),
        "The decision rule.",
    )

    distance: str = _setting(
        "euclidean",
        "index",
        _one_of("euclidean", "tangent"),
        "Distance between patches, for vote and kernel.",
    )
    tangents: tuple[str, ...] = _setting(
        TANGENTS[:7],
        "index",
        _several(_one_of(*TANGENTS), most=8),
        "The changes that the tangent distance ignores.",
        {"distance": {"tangent"}},
    )
    index: str = _setting(
        "auto", "index", _one_of("auto", "nndescent", "scan", "exact"), "How nearest patches are found."
    )
    recall: float = _setting(
        0.95,
        "index",
        _number(0.1, 1),
        "Share of true nearest neighbours that the index must find.",
        {"index": {"auto", "nndescent", "scan"}},
    )
    shard_size: int = _setting(
        0, "index", _whole(0, 2**24), "Most vectors in an index shard; 0 goes by their number."
    )
    kernel_width: float | None = _setting(
        None,
        "rule",
        _number(0),
        "Lambda of the kernel rule; chosen on training images if not given.",
        {"rule": {"kernel"}},
    )

    clusters: int = _setting(
        4096, "histograms", _whole(2, 2**20), "Size of the codebook, for the histogram rules."
    )
    assignment: str = _setting(
        "hard",
        "histograms",
        _one_of("hard", "soft"),
        "Count a patch for its nearest cluster, or for all near ones.",
    )
    pooling: tuple[int, ...] = _setting(
        (1,),
        "histograms",
        _several(_whole(1, 16), most=4),
        "Grids over the image whose every square gets a histogram, such as 1,3.",
    )
    square_root: bool = _setting(False, "histograms", FLAG, "Take the square root of each bin.")
    priors: str = _setting(
        "equal", "rule", _one_of("equal", "observed"), "Class priors of the linear rules and of calibration."
    )
    prior_variance: float | None = _setting(
        None,
        "rule",
        _number(1e-6, 10**12),
        "Variance of loglinear's Gaussian prior; chosen on training images if not given.",
        _LOGLINEAR,
    )
    solver: str = _setting("lbfgs", "rule", _one_of("lbfgs", "gis"), "How loglinear is trained.", _LOGLINEAR)
    max_passes: int = _setting(
        1000, "rule", _whole(1), "Most passes over the histograms for one loglinear fit.", _LOGLINEAR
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
        0.5, "combination", _number(0, 1), "The partner's share of the combined score."
    )

    path_column: str | None = _setting(None, "table", _COLUMN, "The table's column that names the images.")
    label_column: str | None = _setting(
        None, "table", _COLUMN, "The table's column of labels, or its one-hot columns as A,B,C."
    )
    group_column: str | None = _setting(
        None, "table", _COLUMN, "The table's column of patients or other groups; none for no groups."
    )
    image_folder: str | None = _setting(None, "table", _FOLDER, "Where the images that a table names lie.")
    where: tuple[str, ...] = _setting((), "table", CONDITIONS, "Take only these rows of a table.")
    encoding: str | None = _setting(
        None,
        "table",
        Kind("an encoding, such as cp1252 or utf-16", _encoding),
        "Of a CSV file that is not UTF-8.",
    )
    label_spellings: str = _setting(
        "refuse",
        "table",
        _one_of("refuse", "merge", "keep"),
        "What to do with labels that differ only in case or number form.",
    )

    workdir: str | None = _setting(None, "run", _FOLDER, "Where temporary files go. Workers must reach it.")
    memory: int | None = _setting(
        None, "run", Kind("a size of at least 100MB, such as 4GB", _bytes), "Memory of one worker."
    )
    wait: float = _setting(30.0, "run", _number(0), "Seconds to wait for a cluster's first worker.")

    def __post_init__(self) -> None:
        if 0 < self.shard_size < 64:
            raise InputError(f"shard_size cannot be {self.shard_size}; give 64 or more")
        if self.patch_values > 4096:
            raise InputError(
                f"a patch would have {self.patch_values:,} values, and the limit is 4,096; lower patch_size, "
                "and use scales for larger windows"
            )
        if self.partner:
            self.members()

    @property
    def keeps_colour(self) -> bool:
        """Whether the model's images are in colour, because one of its members uses that."""
        return self.colour or bool(self.partner and self.partner.get("colour"))

    @property
    def channels(self) -> int:
        """Of a patch."""
        return (3 if self.colour else 1) * (2 if self.sobel else 1)

    @property
    def patch_values(self) -> int:
        return self.patch_size**2 * self.channels

    @property
    def vector_size(self) -> int:
        return min(self.dimensions, self.patch_values) + (2 if self.position else 0)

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
            return all(values.intersection(_items(getattr(self, other))) for other, values in only.items())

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
