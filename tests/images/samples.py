"""Small pictures, and writers for the forms in which users save them."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from PIL import Image
from pydicom import Dataset, uid
from pydicom.dataset import FileMetaDataset

from dpatch.errors import DpatchError, InputError
from dpatch.images import Picture, fix_ranges, value_range, working_image


def noise(*shape: int, seed: int = 0) -> np.ndarray:
    values = np.random.default_rng(seed).integers(0, 256, shape, dtype=np.uint8)
    values.flat[:2] = 0, 255
    return values


def encoded(values: np.ndarray, format: str = "PNG", **options: Any) -> bytes:
    file = io.BytesIO()
    Image.fromarray(values).save(file, format, **options)
    return file.getvalue()


PNG = encoded(noise(6, 5))


def write(path: Path, data: bytes = PNG) -> str:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    return str(path)


def dicom(values: np.ndarray, photometric: str = "MONOCHROME2", bits: int = 0, **elements: Any) -> Dataset:
    dataset = Dataset()
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    dataset.SOPClassUID = uid.SecondaryCaptureImageStorage
    dataset.set_pixel_data(values, photometric, bits or 8 * values.itemsize)
    dataset.update(elements)
    return dataset


def write_dicom(path: Path, dataset: Dataset) -> str:
    dataset.save_as(path, enforce_file_format=True)
    return str(path)


@contextmanager
def ends_the_job(match: str) -> Iterator[None]:
    """Expects one line that blames neither an image nor the input."""
    with pytest.raises(DpatchError, match=match) as caught:
        yield
    assert not isinstance(caught.value, InputError) and "\n" not in str(caught.value)


def as_seen(picture: Picture, shape: tuple[int, int] | None = None, colour: bool = False) -> np.ndarray:
    """The working image of a picture that is a collection by itself."""
    fixed = fix_ranges({picture.kind: (picture.values.min(), picture.values.max())})
    return working_image(picture, value_range(picture, fixed), shape or picture.values.shape[:2], colour)
