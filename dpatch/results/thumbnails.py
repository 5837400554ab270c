"""Small pictures, held as JPEG so that a result can have one for each of many thousands of images."""

import io
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
from PIL import Image

_SIDE = 160

# An image's path, and whether the model holds it.
Key = tuple[str, bool]


def thumbnail_of(picture: np.ndarray) -> bytes:
    """`picture` is (H, W, 1 or 3) uint8."""
    image = Image.fromarray(picture[:, :, 0] if picture.shape[2] == 1 else picture)
    image.thumbnail((_SIDE, _SIDE))
    image.save(buffer := io.BytesIO(), "jpeg", quality=80)
    return buffer.getvalue()


@dataclass(frozen=True)
class Thumbnails(Mapping[Key, np.ndarray]):
    encoded: Mapping[Key, bytes]

    def __getitem__(self, key: Key) -> np.ndarray:
        return np.atleast_3d(np.asarray(Image.open(io.BytesIO(self.encoded[key]))))

    def __iter__(self) -> Iterator[Key]:
        return iter(self.encoded)

    def __len__(self) -> int:
        return len(self.encoded)
