"""The picture of an explanation: maps of the evidence above, and the patches behind it below."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.cm import ScalarMappable
from matplotlib.colors import ListedColormap, Normalize, to_rgb
from scipy.ndimage import gaussian_filter

from dpatch.report.canvas import MARGIN, WIDTH, Canvas, mark, short_path
from dpatch.report.colours import GREY, side_colours
from dpatch.results import Explanation, Region, Witness

_GAP = 0.2
_THIRD = (WIDTH - 2 * MARGIN - 2 * _GAP) / 3
_HEAD, _TILE, _ROW = 1.15, 0.92, 1.72


def chance(probability: float) -> str:
    return (
        "over 99.9%" if probability > 0.999 else "under 0.1%" if probability < 0.001 else f"{probability:.1%}"
    )


def _colour(explanation: Explanation, label: Any) -> str:
    return side_colours(*explanation.sides)[label != explanation.predicted]


def _tinted(grey: np.ndarray, strength: np.ndarray, colour: str) -> np.ndarray:
    """RGB: a pale copy of `grey`, coloured as far as `strength` goes. Both run from 0 to 1."""
    tint = np.array(to_rgb(colour)) * (0.85 + 0.15 * grey[..., None])
    share = 0.85 * np.clip(strength, 0, 1)[..., None] ** 0.8
    return (1 - share) * (0.55 + 0.45 * grey[..., None]) + share * tint


def _maps(canvas: Canvas, explanation: Explanation, height: float, tags: Sequence[str]) -> None:
    image, leads = explanation.image, explanation.lead(explanation.contributions)
    canvas.write(MARGIN, _HEAD - 0.24, "The strongest patches", _THIRD, 10, weight="bold")
    axes = canvas.picture((MARGIN, _HEAD, _THIRD, height), image.picture, image.frame)
    for witness, tag in reversed(list(zip(explanation.witnesses, tags, strict=True))):
        against = witness.label != explanation.predicted
        mark(axes, witness.patch.pixels, _colour(explanation, witness.label), tag, against)
    blur = max(image.picture.shape) / 120
    maps = [gaussian_filter(explanation.spread(np.maximum(sign * leads, 0)), blur) for sign in (1, -1)]
    top = max(float(np.quantile(np.maximum(*maps), 0.995)), 1e-30)
    grey = image.picture.mean(axis=2)
    grey = (grey - grey.min()) / max(np.ptp(grey), 1)
    peak = top * grey.size / (image.frame[2] * image.frame[3])  # for a pixel of the user's image
    sides = zip(maps, (explanation.predicted, explanation.rival), strict=True)
    for column, (evidence, label) in enumerate(sides, 1):
        x, y, colour = MARGIN + column * (_THIRD + _GAP), _HEAD + height, _colour(explanation, label)
        canvas.write(x, _HEAD - 0.24, f"Evidence for {label}", _THIRD, 10, colour, "bold")
        canvas.picture((x, _HEAD, _THIRD, height), _tinted(grey, evidence / top, colour))
        shades = ListedColormap(_tinted(np.full(256, 0.8), np.linspace(0, 1, 256), colour))
        scale, ticks = ScalarMappable(Normalize(0, peak), shades), [0, peak / 2, peak]
        bar = canvas.colour_bar((x, y + 0.07, _THIRD, 0.08), scale, ticks, "{x:.2g}")
        for text, side in zip(bar.ax.get_xticklabels(), ("left", "center", "right"), strict=True):
            text.set(ha=side)
        canvas.write(x, y + 0.36, f"Lead per pixel; +{evidence.sum():.3g} in all", _THIRD, 8, GREY)


def _matched(
    canvas: Canvas, x: float, y: float, witness: Witness, match: Region, tag: str, colour: str, named: bool
) -> None:
    """The patch, the training patch turned as it was matched, and the training image."""
    crop = np.rot90(match.crop()[:, :: -1 if witness.copy % 2 else 1], witness.copy // 2)
    canvas.picture((x, y, _TILE, _TILE), witness.patch.crop(), colour=colour)
    canvas.picture((x + _TILE + 0.05, y, _TILE, _TILE), crop)
    place = (x + 2 * _TILE + 0.1, y, _THIRD - 2 * _TILE - 0.1, _TILE)
    mark(canvas.picture(place, match.picture, match.frame), match.pixels, colour)
    source = short_path(match.path) if named else "a training image"
    canvas.write(x, y + _TILE + 0.07, f"{tag}  matched {source}", _THIRD, 8)
    turn = ", mirrored" * (witness.copy % 2) + ", turned" * (witness.copy > 1)
    where = "at x {}, y {}".format(*match.pixels)
    canvas.write(x, y + _TILE + 0.23, f"{where}{turn};  +{witness.lead:.2g}", _THIRD, 8, GREY)


def _in_surroundings(
    canvas: Canvas, place: tuple[float, float, float, float], patch: Region, colour: str
) -> None:
    axes, (x, y, width, height) = canvas.picture(place, patch.picture, patch.frame), patch.box
    mark(axes, patch.pixels, colour)
    left, top, across, down = patch.frame
    rows = min(2.5 * height, down)
    columns = min(rows * place[2] / place[3], across)
    top = np.clip(y + (height - rows) / 2, top, top + down - rows)
    left = np.clip(x + (width - columns) / 2, left, left + across - columns)
    axes.set(xlim=(left, left + columns), ylim=(top + rows, top))


def _witnesses(
    canvas: Canvas, y: float, row: Sequence[tuple[Witness, str]], colour: str, named: bool
) -> None:
    first = row[0][0]
    how = (
        "each beside the training patch that it matched"
        if first.match
        else f"the patches that the rule {first.rule} weighs most"
    )
    canvas.write(MARGIN, y, f"For {first.label}: {how}", size=10, colour=colour, weight="bold")
    y += 0.26
    for column, (witness, tag) in enumerate(row):
        if witness.match:
            _matched(canvas, MARGIN + column * (_THIRD + _GAP), y, witness, witness.match, tag, colour, named)
            continue
        x = MARGIN + column * (_THIRD + _GAP) / 2
        _in_surroundings(canvas, (x, y, (_THIRD - _GAP) / 2, _TILE), witness.patch, colour)
        canvas.write(
            x, y + _TILE + 0.07, "{}  at x {}, y {}".format(tag, *witness.patch.pixels), _THIRD / 2, 8
        )
        canvas.write(x, y + _TILE + 0.23, f"+{witness.lead:.2g}", _THIRD / 2, 8, GREY)


def _neighbours(
    canvas: Canvas, y: float, row: Sequence[tuple[Region, float]], colour: str, named: bool
) -> None:
    canvas.write(
        MARGIN, y, f"Nearest training images of {row[0][0].label}", size=10, colour=colour, weight="bold"
    )
    room = (WIDTH - 2 * MARGIN + _GAP) / 4
    for column, (region, divergence) in enumerate(row):
        x = MARGIN + column * room
        canvas.picture((x, y + 0.26, room - _GAP, _TILE), region.picture, colour=colour)
        canvas.write(x, y + _TILE + 0.33, short_path(region.path) if named else column + 1, room - _GAP, 8)
        canvas.write(x, y + _TILE + 0.49, f"divergence {divergence:.3f}", room - _GAP, 8, GREY)


def _account(explanation: Explanation) -> str:
    """How the prediction's lead over its rival adds up."""
    leads = explanation.lead(explanation.contributions)
    parts = [f"{leads.clip(min=0).sum():.3g} for − {abs(leads.clip(max=0).sum()):.3g} against"] * bool(
        len(leads)
    )
    for name, values in (("bias", explanation.bias), ("from the nearest images", explanation.whole)):
        if lead := explanation.lead(values):
            parts.append(f"{'−' if lead < 0 else '+'} {abs(lead):.3g} {name}")
    return f"lead {explanation.lead(explanation.scores):.3g} = {' '.join(parts).removeprefix('+ ')}"


def draw_explanation(canvas: Canvas, explanation: Explanation, named: bool) -> None:
    """Below what the canvas has so far. Files are named only if `named`."""
    image, sides = explanation.image, (explanation.predicted, explanation.rival)
    tags = [str(number) for number in range(1, len(explanation.witnesses) + 1)]
    tagged = zip(explanation.witnesses, tags, strict=True)
    rows = [list(row) for _, row in itertools.groupby(tagged, lambda pair: (pair[0].rule, pair[0].label))]
    # Two members may have the same rule, and then share a row.
    rows = [row[: 3 if row[0][0].match else 6] for row in rows]
    near = [
        images
        for side in sides
        if (images := [pair for pair in explanation.neighbours if pair[0].label == side])
    ]
    height = float(np.clip(_THIRD * image.frame[3] / image.frame[2], 0.5, 3.4))
    y = _HEAD + height + (0.68 if len(explanation.boxes) else 0.38)
    canvas.extend(y + _ROW * (len(rows) + len(near)))

    first, second = (chance(explanation.probabilities[k]) for k in explanation.sides)
    canvas.write(
        MARGIN, 0.22, f"{sides[0]} ({first}) rather than {sides[1]} ({second})", size=15, weight="bold"
    )
    canvas.write(MARGIN, 0.54, f"{short_path(image.path)}  ·  " * named + _account(explanation), colour=GREY)
    if len(explanation.boxes):
        _maps(canvas, explanation, height, tags)
    else:
        canvas.write(MARGIN, _HEAD - 0.24, "The rule nearest compares whole images", size=10, weight="bold")
        canvas.picture((MARGIN, _HEAD, _THIRD, height), image.picture)
    for number, row in enumerate(rows):
        _witnesses(canvas, y + number * _ROW, row, _colour(explanation, row[0][0].label), named)
    for number, images in enumerate(near, len(rows)):
        _neighbours(canvas, y + number * _ROW, images, _colour(explanation, images[0][0].label), named)
