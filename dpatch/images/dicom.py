"""DICOM files, through pydicom: from bytes to the stored values of a frame."""

import io
import zlib
from dataclasses import replace

import numpy as np
import pydicom
from pydicom import filereader, pixels, uid
from pydicom.dataset import FileMetaDataset

from dpatch.errors import UnreadableImage
from dpatch.images.dicom_display import displayed
from dpatch.images.failures import MissingPlugin
from dpatch.images.frames import one_frame
from dpatch.images.limits import check_bytes, check_size
from dpatch.images.picture import Picture
from dpatch.images.placeholders import is_placeholder

_NO_IMAGE = "a DICOM file that is truncated or holds no image"
_PIXEL_GROUP = 0x7FE0
_HEADER_BYTES = 16 * 2**20  # the most that a deflated file may hold before its pixels


def decode_dicom(data: bytes, frames: str) -> Picture:
    dataset = _read(data)
    has_pixels = any(name in dataset for name in ("PixelData", "FloatPixelData", "DoubleFloatPixelData"))
    if not has_pixels:
        raise UnreadableImage(_NO_IMAGE)
    _checked_frame_bytes(dataset)
    if "TransferSyntaxUID" not in dataset.file_meta:  # a bare data set, as old archives hold them
        implicit, _ = dataset.original_encoding
        dataset.file_meta.TransferSyntaxUID = (
            uid.ImplicitVRLittleEndian if implicit else uid.ExplicitVRLittleEndian
        )
    _check_decoder(dataset)
    picture = one_frame(
        lambda index: displayed(dataset, index, _stored(dataset, index)), _count(dataset), frames
    )
    patient = str(dataset.get("PatientID") or "").strip()
    return replace(picture, patient="" if is_placeholder(patient) or not patient.strip("0") else patient)


def _read(data: bytes) -> pydicom.Dataset:
    file = io.BytesIO(data)
    filereader.read_preamble(file, force=True)
    meta = filereader.read_dataset(file, False, True, stop_when=lambda tag, *_: tag.group != 2)
    if meta.get("TransferSyntaxUID") != uid.DeflatedExplicitVRLittleEndian:
        return pydicom.dcmread(io.BytesIO(data), force=True)
    dataset = filereader.read_dataset(io.BytesIO(_inflate(file.read())), False, True)
    dataset.file_meta = FileMetaDataset(meta)
    return dataset


def _inflate(packed: bytes) -> bytes:
    """The header and, if that passes the limits, the pixels that it states. pydicom would inflate all."""
    inflater = zlib.decompressobj(-zlib.MAX_WBITS)
    head = inflater.decompress(packed, _HEADER_BYTES)
    header = filereader.read_dataset(
        io.BytesIO(head), False, True, stop_when=lambda tag, *_: tag.group >= _PIXEL_GROUP
    )
    size = _checked_frame_bytes(header) * _count(header)
    check_bytes(size)
    return head + inflater.decompress(inflater.unconsumed_tail, size + 1)


def _checked_frame_bytes(dataset: pydicom.Dataset) -> int:
    if "Rows" not in dataset:
        raise UnreadableImage(_NO_IMAGE)
    pixel_bytes = dataset.SamplesPerPixel * max(1, dataset.BitsAllocated // 8)
    check_size(dataset.Rows, dataset.Columns, pixel_bytes)
    return dataset.Rows * dataset.Columns * pixel_bytes


def _count(dataset: pydicom.Dataset) -> int:
    return max(1, int(dataset.get("NumberOfFrames") or 1))


def _check_decoder(dataset: pydicom.Dataset) -> None:
    syntax = dataset.file_meta.TransferSyntaxUID
    try:
        plugins = set(pixels.get_decoder(syntax).available_plugins)
    except NotImplementedError:
        raise UnreadableImage(
            f"its compression ({syntax.name}) is not supported; save it uncompressed"
        ) from None
    deep = dataset.BitsAllocated > 8 and dataset.get("BitsStored", 16) > 8
    if syntax == uid.JPEGExtended12Bit and deep and "pylibjpeg" not in plugins:  # that one is under the GPL
        raise UnreadableImage("its compression (12-bit lossy JPEG) is not supported; save it uncompressed")
    if deep and dataset.SamplesPerPixel > 1:
        plugins.discard("pillow")  # which has no deep colour
    if syntax.is_compressed and not plugins:
        raise MissingPlugin(
            f'its compression ({syntax.name}) needs a plug-in; run pip install ".[dicom]" in the folder of dpatch'
        )


def _stored(dataset: pydicom.Dataset, index: int) -> np.ndarray:
    """The stored values of a frame. YCbCr comes back as RGB."""
    syntax = dataset.file_meta.TransferSyntaxUID
    bits, high_bit = dataset.get("BitsStored"), dataset.get("HighBit")
    in_cells = not syntax.is_compressed or syntax == uid.RLELossless  # other codecs hold just the stored bits
    if in_cells and bits and high_bit and bits <= high_bit < dataset.BitsAllocated:
        # pydicom takes the stored bits to be the lowest of their cell.
        return pixels.pixel_array(dataset, index=index, bits_stored=high_bit + 1) >> (high_bit + 1 - bits)
    return pixels.pixel_array(dataset, index=index)
