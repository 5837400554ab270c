"""Typed records, and the plain data that they are stored as."""

from typing import Any, Self, TypeVar

import msgspec

T = TypeVar("T")


class Record(msgspec.Struct, frozen=True, kw_only=True):
    """A field that is added later needs a default, which is what older stores then have."""

    def but(self, **changes: Any) -> Self:
        return msgspec.structs.replace(self, **changes)


def as_plain(value: Any) -> Any:
    return msgspec.to_builtins(value, enc_hook=lambda array: array.tolist())


def as_typed(plain: Any, kind: type[T]) -> T:
    return msgspec.convert(plain, kind)
