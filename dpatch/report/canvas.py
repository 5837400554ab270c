"""A figure that is laid out in inches from its top left corner, and that shows users' text as text."""

import functools
import io
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from matplotlib.patheffects import withStroke
from matplotlib.textpath import text_to_path

from dpatch.report.text import shown

# From Okabe and Ito's palette, which stays distinct under every kind of colour blindness.
ORANGE, BLUE = "#D55E00", "#0072B2"
INK, GREY, RULE = "#1B1F24", "#5B6470", "#D5D9DE"

WIDTH, MARGIN = 10.0, 0.3
_FONT = "DejaVu Sans"  # comes with matplotlib


@functools.cache
def _glyphs(weight: str) -> frozenset[int]:
    font = font_manager.findfont(font_manager.FontProperties(family=[_FONT], weight=weight))
    return frozenset(font_manager.get_font(font).get_charmap())


def drawable(value: Any, weight: str = "normal") -> str:
    """With an escape for each character that the font lacks, since empty boxes all look alike."""
    known = _glyphs(weight)
    return "".join(c if ord(c) in known else c.encode("unicode_escape").decode() for c in shown(value))


def short_path(path: str) -> str:
    return "/".join(path.split("/")[-2:])


class Canvas(Figure):
    """A matplotlib figure, which a notebook shows without pyplot."""

    @staticmethod
    def of_height(height: float, width: float = WIDTH) -> "Canvas":
        canvas = Canvas(figsize=(width, height), dpi=120, facecolor="white")
        canvas.set_layout_engine("none")
        return canvas

    def write(
        self,
        x: float,
        y: float,
        value: Any,
        room: float = WIDTH - 2 * MARGIN,
        size: float = 9,
        colour: str = INK,
        weight: str = "normal",
    ) -> None:
        """One line, with its top left corner at x, y. If it is longer than `room`, its middle gives way."""
        text = whole = drawable(value, weight)
        font, keep = font_manager.FontProperties(family=[_FONT], size=size, weight=weight), len(whole)
        while (
            keep > 3
            and (needed := text_to_path.get_text_width_height_descent(text, font, False)[0]) > 72 * room
        ):
            keep = max(min(keep - 1, int(keep * 72 * room / needed)), 3)
            text = whole[: keep // 3] + "…" + whole[keep // 3 - keep :]
        width, height = self.get_size_inches()
        place = x / width, 1 - (y + size / 90) / height
        self.text(*place, text, fontproperties=font, color=colour, parse_math=False, usetex=False)

    def panel(self, x: float, y: float, width: float, height: float) -> Axes:
        across, down = self.get_size_inches()
        return self.add_axes((x / across, 1 - (y + height) / down, width / across, height / down))

    def picture(
        self,
        place: tuple[float, float, float, float],
        pixels: np.ndarray,
        size: Sequence[int] | None = None,
        colour: str | None = None,
    ) -> Axes:
        """As large as fits into `place`, with axes that count the pixels of an image of `size`."""
        axes, (height, width) = self.panel(*place), size or pixels.shape[:2]
        rgb = np.broadcast_to(pixels, (*pixels.shape[:2], 3))
        axes.imshow(
            rgb, extent=(0, width, height, 0), origin="upper", aspect="equal", interpolation="antialiased"
        )
        axes.set(xticks=[], yticks=[], anchor="SW", xlim=(0, width), ylim=(height, 0))
        for spine in axes.spines.values():
            spine.set(visible=True, color=colour or RULE, linewidth=2 if colour else 0.6)
        return axes

    def encoded(self, format: str = "png", **options: Any) -> bytes:
        self.savefig(buffer := io.BytesIO(), format=format, dpi="figure", **options)
        return buffer.getvalue()

    def _repr_png_(self) -> bytes:
        return self.encoded()


def mark(axes: Axes, box: Sequence[float], colour: str, tag: str = "", dashed: bool = False) -> None:
    """A box that shows on light and on dark."""
    x, y, width, height = box
    halo = [withStroke(linewidth=3, foreground="white")]
    style = (0, (2, 1)) if dashed else "-"
    axes.add_patch(
        Rectangle((x, y), width, height, fill=False, color=colour, lw=1.6, ls=style, path_effects=halo)
    )
    if tag:
        badge = {"facecolor": colour, "edgecolor": "none", "pad": 1}
        below = y < 0.06 * max(axes.get_ylim())
        y, side = (y + height, "top") if below else (y, "bottom")
        axes.text(x, y, tag, color="white", size=7, weight="bold", ha="left", va=side, bbox=badge)
