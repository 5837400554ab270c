"""The kinds of value that settings take, and their conversion from text, TOML or Python."""

import math
import numbers
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from dpatch.errors import InputError

T = TypeVar("T")

# The longest side of a working image. A patch's id has 14 bits for each coordinate.
LONGEST_SIDE = 8192

MOST_CHANNELS = 64


@dataclass(frozen=True)
class Kind:
    """What a setting takes: in words, and as a function that converts a value or raises ValueError."""

    words: str
    convert: Callable[[Any], Any]


def real_number(low: float, high: float = math.inf, *, whole: bool = False) -> Kind:
    def convert(value: Any) -> float:
        if isinstance(value, bool) or not isinstance(value, str | numbers.Real):
            raise ValueError
        number = float(value)
        if not (math.isfinite(number) and low <= number <= high) or (whole and number % 1):
            raise ValueError
        return int(number) if whole else number

    bounds = f"of at least {low:g}" if high == math.inf else f"from {low:g} to {high:,}"
    return Kind(f"a {'whole ' if whole else ''}number {bounds}", convert)


def whole_number(low: int, high: float = math.inf) -> Kind:
    return real_number(low, high, whole=True)


def one_of(*choices: str) -> Kind:
    return Kind(
        "one of " + ", ".join(choices), lambda value: choices[choices.index(str(value).strip().lower())]
    )


def table_name(*usual: str) -> Kind:
    """A name in a table that programs may add to. Whoever has the table checks it, with `chosen`."""
    return Kind(one_of(*usual).words, lambda value: str(value).strip().lower())


def chosen(table: Mapping[str, T], setting: str, name: str) -> T:
    if name not in table:
        raise InputError(f"{setting} cannot be {name!r}; give {one_of(*table).words}")
    return table[name]


def items_of(value: Any) -> list[Any]:
    if isinstance(value, str):
        return [item for item in value.split(",") if item.strip()]
    return list(value) if isinstance(value, Iterable) else [value]


def several(item: Kind, least: int = 1, most: int = 32) -> Kind:
    def convert(value: Any) -> tuple[Any, ...]:
        converted = tuple(dict.fromkeys(map(item.convert, items_of(value))))
        if not least <= len(converted) <= most:
            raise ValueError
        return converted

    return Kind(f"a list of up to {most} items, each {item.words}", convert)


def window_sides(value: Any) -> tuple[int, ...]:
    side = whole_number(2, LONGEST_SIDE)
    if isinstance(value, str) and ":" in value:
        smallest, step, largest = value.split(":")
        value = range(side.convert(smallest), side.convert(largest) + 1, whole_number(1).convert(step))
        return several(side).convert(value)
    return tuple(sorted(several(side, least=0).convert(value)))


def rising_pair(value: Any) -> tuple[float, float]:
    low, high = map(real_number(-math.inf).convert, items_of(value))
    if low >= high:
        raise ValueError
    return low, high


def byte_count(value: Any) -> int:
    from dask.utils import parse_bytes

    return int(real_number(1e8).convert(parse_bytes(value)))


def as_text(value: Any) -> str:
    if isinstance(value, bool) or not isinstance(value, str | int) or not str(value).strip():
        raise ValueError
    return str(value).strip()


def as_conditions(value: Any) -> tuple[str, ...]:
    if isinstance(value, Mapping):
        value = [
            f"{column}={cell}"
            for column, cells in value.items()
            for cell in ([cells] if isinstance(cells, str) else items_of(cells))
        ]
    conditions = tuple(map(as_text, [value] if isinstance(value, str) else value))
    if not all(condition.find("=") > 0 for condition in conditions):
        raise ValueError
    return conditions


def as_encoding(value: Any) -> str:
    try:
        "".encode(name := as_text(value))
    except LookupError:
        raise ValueError from None
    return name


FLAG = Kind("true or false", lambda value: bool((False, True).index(value)))
CONDITIONS = Kind("COLUMN=VALUE, once or several times", as_conditions)
CHANNEL = Kind("a channel's name, or its number from 0", as_text)
COLUMN = Kind("a column's name, or its number from 1", as_text)
FOLDER = Kind("a folder or URL", os.fspath)
