"""DICOM's look-up tables and palettes (PS3.3 C.11.1.1 and C.7.6.3.1.5).

pydicom indexes a table in the type of its entries, so that an 8-bit one wraps after 256 of them.
"""

from typing import Any

import numpy as np
import pydicom

from dpatch.images.picture import Range


def look_up(
    dataset: pydicom.Dataset, table: pydicom.Dataset, values: np.ndarray, signed: bool
) -> tuple[np.ndarray, Range]:
    """A Modality or VOI table's output, and its range. `signed` says that the input may be negative."""
    entries = _entries(dataset, table.LUTDescriptor, table.LUTData)
    bits = max(table.LUTDescriptor[2], int(entries.max()).bit_length())
    return _indexed(entries, table.LUTDescriptor, values, signed), (0.0, 2.0**bits - 1)


def palette_colours(dataset: pydicom.Dataset, stored: np.ndarray) -> np.ndarray:
    """(H, W, 3), or 4 if the palette has alpha."""
    descriptor = dataset.RedPaletteColorLookupTableDescriptor
    channels = []
    for colour in "Red", "Green", "Blue", "Alpha":
        if data := dataset.get(f"{colour}PaletteColorLookupTableData"):
            channels.append(_entries(dataset, descriptor, data))
        elif data := dataset.get(f"Segmented{colour}PaletteColorLookupTableData"):
            channels.append(_expanded(dataset, descriptor, data))
        elif colour != "Alpha":
            raise ValueError(f"its palette has no {colour.lower()}")
    return _indexed(np.stack(channels, axis=1), descriptor, stored, stored.dtype.kind == "i")


def _indexed(entries: np.ndarray, descriptor: Any, values: np.ndarray, signed: bool) -> np.ndarray:
    first = descriptor[1] % 2**16  # files state it as signed or as unsigned, whatever it is
    if signed and first >= 2**15:
        first -= 2**16
    if descriptor[2] <= 8 and entries.max() < 256:
        entries = entries.astype(np.uint8)
    whole = np.rint(np.nan_to_num(values)) if values.dtype.kind == "f" else values
    return np.take(entries, whole.astype(np.int64) - first, axis=0, mode="clip")


def _entries(dataset: pydicom.Dataset, descriptor: Any, data: Any) -> np.ndarray:
    count, words = descriptor[0] % 2**16 or 2**16, _words(dataset, data)
    entries = words.view(np.uint8) if descriptor[2] <= 8 and len(words) < count else words  # two to a word
    if len(entries) < count:
        raise ValueError(f"a look-up table has {len(entries)} of its {count} entries")
    return entries[:count]


def _expanded(dataset: pydicom.Dataset, descriptor: Any, data: bytes) -> np.ndarray:
    from pydicom.pixels.processing import _expand_segmented_lut

    words = _words(dataset, data)
    codes, layout = (words.view(np.uint8), "<B") if descriptor[2] <= 8 else (words, "<H")
    return np.array(_expand_segmented_lut(tuple(codes.tolist()), layout), np.uint16)


def _words(dataset: pydicom.Dataset, data: Any) -> np.ndarray:
    """Little-endian, from an element that is either bytes or numbers."""
    if isinstance(data, bytes):
        order = "<" if dataset.file_meta.TransferSyntaxUID.is_little_endian else ">"
        data = np.frombuffer(data, f"{order}u2")
    return np.atleast_1d(data).astype("<u2")
