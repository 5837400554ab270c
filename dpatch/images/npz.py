"""NumPy's `.npz` files: sets of images with their labels, as MedMNIST and Keras save them.

Such a file is served as an archive whose members are the rows of its arrays, each a `.npy` file.
Row 17 of `train_images` is the member `train/17`, and row 17 of `images` is `17`.
"""

import errno
import io
import math
import os
import re
import unicodedata
from typing import NamedTuple

import numpy as np

from dpatch.errors import UnreadableImage
from dpatch.images import limits, npy
from dpatch.images.failures import decoding
from dpatch.images.picture import Picture
from dpatch.images.seekable import SeekableMember
from dpatch.images.zips import ZipArchive

_IMAGES = re.compile(r"(?:(?:(\w+)_)?images|x(?:_(\w+))?)\.npy", re.IGNORECASE)


class _Part(NamedTuple):
    images: str  # the member's name
    labels: str | None
    header: npy.Header
    values: SeekableMember


class ImageSets:
    """The parts of an `.npz` file by name, which is empty for a lone `images`. Threads may share it."""

    def __init__(self, archive: ZipArchive) -> None:
        self._archive = archive
        self.parts = {
            part: _Part(images, labels, self._header(images), SeekableMember(archive, images))
            for part, (images, labels) in _find_parts(archive).items()
        }

    def stamps(self) -> dict[str, str]:
        arrays = self._archive.stamps()
        return {
            f"{name}/{row}".lstrip("/"): arrays[part.images]
            for name, part in self.parts.items()
            for row in range(part.header.shape[0])
        }

    def read(self, name: str, first: int | None = None) -> bytes:
        part_name, _, row = name.rpartition("/")
        part = self.parts.get(part_name)
        if part is None or not row.isdecimal() or int(row) >= part.header.shape[0]:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT))
        shape, dtype = part.header.shape[1:], part.header.dtype
        size = math.prod(shape) * dtype.itemsize
        limits.check_bytes(size)
        values = part.values.read(part.header.offset + int(row) * size, size)
        return (npy.header_bytes(shape, dtype) + values)[:first]

    def labels(self, part_name: str, need_labels: bool) -> list[str]:
        """A label for each row of a part. They are empty if it has none that can be used."""
        part = self.parts[part_name]
        count = part.header.shape[0]
        labels = None
        if part.labels:
            data = self._archive.read(part.labels)
            with decoding(part.labels, "NPY"):
                labels = npy.read_array(data)
        if labels is not None and labels.shape in ((count,), (count, 1)):
            return list(map(_as_text, labels.ravel().tolist()))
        if need_labels:
            found = "no labels" if labels is None else f"labels of shape {labels.shape}"
            raise UnreadableImage(
                f"its {count} images have {found}; save one class for each, in the array "
                f"{_labels_name(part.images).removesuffix('.npy')}"
            )
        return [""] * count

    def _header(self, name: str) -> npy.Header:
        data = self._archive.read(name, npy.HEADER_BYTES)
        with decoding(name, "NPY"):
            header = npy.read_header(data)
        if len(header.shape) < 3:
            raise UnreadableImage(f"{name} has shape {header.shape}; reshape it to (images, height, width)")
        if header.fortran_order:
            raise UnreadableImage(f"{name} is in Fortran order; save np.ascontiguousarray of it")
        if header.shape[0] > limits.MAX_ARCHIVE_MEMBERS:
            raise UnreadableImage(
                f"{name} is over the limit of {limits.MAX_ARCHIVE_MEMBERS:,} images; split it into several files"
            )
        return header


def decode_npz(data: bytes, frames: str) -> Picture:
    """A file that stands for one image, as in a class folder."""
    archive = ZipArchive(io.BytesIO(data))
    if _find_parts(archive):
        raise UnreadableImage("holds a set of images; give this file in place of a folder")
    if len(archive.members) != 1:
        names = ", ".join(name.removesuffix(".npy") for name in list(archive.members)[:6])
        raise UnreadableImage(f"holds the arrays {names}; save one image, or a set named images and labels")
    return npy.decode_npy(archive.read(next(iter(archive.members))), frames)


def _find_parts(archive: ZipArchive) -> dict[str, tuple[str, str | None]]:
    """For each part, the members that hold its images and its labels."""
    by_lower_case = {name.lower(): name for name in archive.members}
    return {
        match[1] or match[2] or "": (name, by_lower_case.get(_labels_name(name)))
        for name in archive.members
        if (match := _IMAGES.fullmatch(name))
    }


def _labels_name(images: str) -> str:
    images = images.lower()
    return (
        re.sub(r"images\.npy\Z", "labels.npy", images) if images.endswith("images.npy") else "y" + images[1:]
    )


def _as_text(label: object) -> str:
    if isinstance(label, bytes):
        label = label.decode(errors="backslashreplace")
    if isinstance(label, float):
        label = "" if np.isnan(label) else int(label) if label.is_integer() else label
    return unicodedata.normalize("NFC", str(label))
