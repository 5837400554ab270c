"""What predicting gives back."""

from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Predictions:
    paths: list[str]
    classes: list[Any]
    probabilities: np.ndarray  # (images, classes); NaN for an unreadable image
    errors: list[str]  # why an image was unreadable, or ""
    boxes: np.ndarray | None = None  # (rows, 4): x, y, width, height, if the rows are tiles

    @property
    def predicted(self) -> list[Any]:
        """None for an unreadable image."""
        best = self.probabilities.argmax(axis=1)
        return [None if error else self.classes[k] for k, error in zip(best, self.errors, strict=True)]

    @property
    def failures(self) -> list[tuple[str, str]]:
        return [(path, error) for path, error in zip(self.paths, self.errors, strict=True) if error]
