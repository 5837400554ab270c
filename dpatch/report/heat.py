"""A map of strangeness over its image. One colour scale serves all of a model's images: it goes by the threshold."""

import io

import numpy as np
from PIL import Image, ImageDraw

# Multiples of the threshold, with their colours and opacities. At the threshold, blue gives way to yellow.
LEVELS = (0.0, 0.6, 1.0 - 1e-6, 1.0, 1.3, 1.8)
_SHADES = np.array(
    [
        (0, 114, 178, 0),
        (0, 114, 178, 0),
        (0, 140, 220, 0.45),
        (255, 225, 50, 0.55),
        (240, 90, 10, 0.6),
        (150, 0, 60, 0.7),
    ]
)
ALARM = "#C8102E"

_BAR, _MARGIN, _LEAST_WIDTH = 36, 12, 240


def heated(image: np.ndarray, scores: np.ndarray, threshold: float) -> np.ndarray:
    """RGB bytes, from an image (H, W, 1 or 3) from 0 to 1 and its scores (H, W)."""
    table = np.stack(
        [np.interp(np.arange(181) / 100, LEVELS, shade) for shade in _SHADES.T], axis=1, dtype=np.float32
    )
    shades = table[np.clip(100 * scores / (threshold or 1e-30), 0, 180).astype(np.intp)]
    tinted = 255 * np.clip(image, 0, 1) * (1 - shades[:, :, 3:]) + shades[:, :, :3] * shades[:, :, 3:]
    return np.rint(tinted).astype(np.uint8)


def scale_bar(width: int, height: int) -> np.ndarray:
    """From 0 to the last of the `LEVELS`, over light grey."""
    return heated(
        np.full((height, width, 1), 0.85), np.tile(np.linspace(0, LEVELS[-1], width), (height, 1)), 1
    )


def overlay(image: np.ndarray, scores: np.ndarray, threshold: float, corners: np.ndarray) -> bytes:
    """A PNG, with the boxes at `corners` (n, 4), and the scale below the image."""
    height, width = scores.shape
    sheet = Image.new("RGB", (max(width, _LEAST_WIDTH), height + _BAR), "white")
    sheet.paste(Image.fromarray(heated(image, scores, threshold)))
    draw, length = ImageDraw.Draw(sheet), sheet.width - 2 * _MARGIN
    for left, top, right, bottom in corners.tolist():
        draw.rectangle((left, top, right - 1, bottom - 1), outline=ALARM, width=max(width // 300, 2))
    sheet.paste(Image.fromarray(scale_bar(length, 12)), (_MARGIN, height + 6))
    at = _MARGIN + length / LEVELS[-1]
    draw.line((at, height + 3, at, height + 20), "black", 2)
    for x, text, anchor in (
        (_MARGIN, "0", "la"),
        (at, f"threshold {threshold:.3g}", "ma"),
        (_MARGIN + length, f"{LEVELS[-1] * threshold:.3g}", "ra"),
    ):
        draw.text((x, height + 21), text, "black", anchor=anchor, font_size=11)
    sheet.save(buffer := io.BytesIO(), "png", compress_level=1)
    return buffer.getvalue()
