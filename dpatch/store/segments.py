"""Segments: immutable Zarr groups, each written by one attempt of one task, and checked on every read.

An array is one uncompressed chunk, so that any range of its rows is one range of bytes. The group's
attributes hold a checksum for each page of rows, and whoever refers to the segment holds the checksum
of those attributes.
"""

import contextlib
import functools
import json
import math
import re
import secrets
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypedDict

import numpy as np
import xxhash

from dpatch.errors import StoreError
from dpatch.store.files import LOST, Store, as_json

NAME = re.compile(r"[a-z][a-z-]*\.[0-9a-f]{16}")
_PAGE_BYTES = 1 << 16
_PAGE_DIGITS = 8


class Ref(TypedDict):
    segment: str
    checksum: str


def checksum(data: Any) -> str:
    return xxhash.xxh3_64_hexdigest(data)


def group_metadata(attributes: Mapping[str, Any]) -> bytes:
    return as_json({"zarr_format": 3, "node_type": "group", "attributes": attributes})


def _is_ref(record: Any) -> bool:
    return isinstance(record, dict) and record.keys() == {"segment", "checksum"}


def refs_in(record: Any) -> Iterator[Ref]:
    """Every segment that a record of plain data refers to."""
    if _is_ref(record):
        yield Ref(segment=record["segment"], checksum=record["checksum"])
    elif isinstance(record, dict | list | tuple):
        for part in record.values() if isinstance(record, dict) else record:
            yield from refs_in(part)


def with_refs(record: Any, refs: Mapping[str, Ref]) -> Any:
    """The record with each reference replaced by the one that `refs` gives for its segment."""
    if _is_ref(record):
        return refs[record["segment"]]
    if isinstance(record, dict):
        return {key: with_refs(part, refs) for key, part in record.items()}
    return [with_refs(part, refs) for part in record] if isinstance(record, list | tuple) else record


def distinct_refs(record: Any) -> list[Ref]:
    return list({ref["segment"]: ref for ref in refs_in(record)}.values())


def _chunk_name(array: str, dimensions: int) -> str:
    return f"{array}/c" + ".0" * dimensions


def _page_checksums(data: memoryview, page_bytes: int) -> str:
    starts = range(0, len(data), max(page_bytes, 1))
    return "".join([checksum(data[start : start + page_bytes])[:_PAGE_DIGITS] for start in starts])


def _row_bytes(shape: Sequence[int], dtype: Any) -> int:
    return math.prod(shape[1:]) * np.dtype(dtype).itemsize


@functools.cache
def _metadata_for(dtype: np.dtype) -> dict[str, Any]:
    """Zarr's own description of an array of this type. Asking takes a millisecond, so it is asked once."""
    import zarr  # Only writers pay for this import.

    files: dict[str, Any] = {}
    keys: Any = {"name": "default", "separator": "."}
    zarr.create_array(files, shape=(1,), dtype=dtype, compressors=None, chunk_key_encoding=keys)
    return json.loads(files["zarr.json"].to_bytes())


def _array_metadata(name: str, array: np.ndarray) -> bytes:
    chunk = {"chunk_shape": [max(side, 1) for side in array.shape]}
    own = {
        "shape": array.shape,
        "chunk_grid": {"name": "regular", "configuration": chunk},
        "dimension_names": [f"{name}_{axis}" for axis in range(array.ndim)],
    }
    return as_json(_metadata_for(array.dtype) | own)


def new_name(kind: str) -> str:
    return f"{kind}.{secrets.token_hex(8)}"


def write_segment(
    store: Store,
    kind: str,
    arrays: Mapping[str, np.ndarray],
    notes: Mapping[str, Any] | None = None,
    page_rows: int | None = None,
) -> Ref:
    """Write arrays and plain data under a new name. A page of `page_rows` is the least that is ever read."""
    name = new_name(kind)
    try:
        return _write_files(store, name, arrays, notes, page_rows)
    except StoreError:
        # On a full disk, this makes room for the job to report its failure.
        with contextlib.suppress(StoreError):
            store.delete(name)
        raise


def _write_files(
    store: Store,
    name: str,
    arrays: Mapping[str, np.ndarray],
    notes: Mapping[str, Any] | None,
    page_rows: int | None,
) -> Ref:
    described, files = {}, dict[str, Any]()
    for key, values in arrays.items():
        array = np.require(values, values.dtype.newbyteorder("<"), "C")
        data = array.reshape(-1).view(np.uint8).data
        row_bytes = _row_bytes(array.shape, array.dtype)
        page = page_rows or max(_PAGE_BYTES // max(row_bytes, 1), 1)
        metadata = _array_metadata(key, array)
        files[f"{key}/zarr.json"] = metadata
        if array.size:
            files[_chunk_name(key, array.ndim)] = data
        described[key] = {
            "shape": array.shape,
            "dtype": array.dtype.str,
            "metadata": checksum(metadata),
            "page": page,
            "pages": _page_checksums(data, page * row_bytes),
        }
    metadata = files["zarr.json"] = group_metadata({"arrays": described, "notes": notes or {}})
    store.each(lambda file: store.write(f"{name}/{file}", files[file]), files)
    return Ref(segment=name, checksum=checksum(metadata))


class Segment:
    def __init__(self, store: Store, ref: Ref) -> None:
        self.store, self.name = store, ref["segment"]
        if not NAME.fullmatch(self.name):
            raise StoreError(
                f"{store} names a segment {self.name!r}, which dpatch never writes; fit it again"
            )
        metadata = self._whole_file("zarr.json", ref["checksum"])
        attributes = json.loads(metadata)["attributes"]
        self.arrays: dict[str, Any] = attributes["arrays"]
        self.notes: dict[str, Any] = attributes["notes"]
        self.nbytes = 4 * len(metadata)  # in memory

    def __getitem__(self, array: str) -> np.ndarray:
        shape = self.arrays[array]["shape"]
        return self.rows(array, 0, shape[0] if shape else 1).reshape(shape)

    def load(self, names: Sequence[str] = ()) -> dict[str, np.ndarray]:
        """These arrays, or all."""
        names = names or list(self.arrays)
        return dict(zip(names, self.store.each(self.__getitem__, names), strict=True))

    def rows(self, array: str, start: int, stop: int) -> np.ndarray:
        return self.ranges(array, [(start, stop)])[0]

    def ranges(self, array: str, ranges: Sequence[tuple[int, int]]) -> list[np.ndarray]:
        """Several ranges of rows. Only the pages that hold them are read."""
        about = self.arrays[array]
        shape, dtype, page = about["shape"], about["dtype"], about["page"]
        row_bytes, total = _row_bytes(shape, dtype), shape[0] if shape else 1
        if not row_bytes or all(start == stop for start, stop in ranges):
            return [np.empty((stop - start, *shape[1:]), dtype) for start, stop in ranges]
        spans = [
            (int(start) // page * page, min(-(-int(stop) // page) * page, total)) for start, stop in ranges
        ]
        chunk = _chunk_name(array, len(shape))
        buffers = self.store.read_ranges(
            f"{self.name}/{chunk}", [(a * row_bytes, b * row_bytes) for a, b in spans]
        )
        parts = []
        for (start, stop), (first, last), buffer in zip(ranges, spans, buffers, strict=True):
            expected = about["pages"][first // page * _PAGE_DIGITS : -(-last // page) * _PAGE_DIGITS]
            if _page_checksums(memoryview(buffer), page * row_bytes) != expected:
                raise self._damaged(chunk, "is damaged")
            parts.append(np.frombuffer(buffer, dtype).reshape(-1, *shape[1:])[start - first : stop - first])
        return parts

    def faults(self) -> list[str]:
        """Read everything, and say what is wrong."""
        sizes = self.store.files(self.name)

        def fault(array: str) -> str:
            shape = self.arrays[array]["shape"]
            try:
                self._whole_file(f"{array}/zarr.json", self.arrays[array]["metadata"])
                if sizes.get(f"{self.name}/{_chunk_name(array, len(shape))}", 0) > self[array].nbytes:
                    raise self._damaged(_chunk_name(array, len(shape)), f"is too long for the shape {shape}")
            except StoreError as error:
                return str(error)
            return ""

        return list(filter(None, self.store.each(fault, self.arrays)))

    def _whole_file(self, file: str, expected: str) -> bytes:
        data = self.store.read(f"{self.name}/{file}")
        if data is None or checksum(data) != expected:
            raise self._damaged(file, "is missing" if data is None else "is damaged")
        return data

    def _damaged(self, file: str, how: str) -> StoreError:
        mend = LOST if how == "is missing" else "restore it from a copy, or fit again with --overwrite"
        return StoreError(f"{self.store.path(self.name)}/{file} {how}; {mend}")


def faults_of(store: Store, ref: Ref) -> list[str]:
    try:
        return Segment(store, ref).faults()
    except StoreError as error:
        return [str(error)]


def copy_segment(source: Store, target: Store, ref: Ref) -> Ref:
    """Copy a segment under a new name, and check the copy."""
    copy = Ref(segment=new_name(ref["segment"].split(".")[0]), checksum=ref["checksum"])

    def transfer(file: str) -> None:
        target.write(copy["segment"] + file.removeprefix(ref["segment"]), source.read(file) or b"")

    (source if target.is_local else target).each(transfer, source.files(ref["segment"]))
    if faults := faults_of(target, copy):
        raise StoreError((faults_of(source, ref) or faults)[0])
    return copy
