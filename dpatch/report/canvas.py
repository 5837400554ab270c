"""A figure that is laid out in inches from its top left corner, and that shows users' text as text."""

import functools
import io
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
from matplotlib import font_manager, rc_context
from matplotlib.axes import Axes
from matplotlib.backends.backend_pdf import PdfPages
from matplotlib.cm import ScalarMappable
from matplotlib.colorbar import Colorbar
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from matplotlib.patheffects import withStroke
from matplotlib.textpath import text_to_path

from dpatch.report.colours import INK, RULE
from dpatch.report.text import shown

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


def _font(size: float, weight: str) -> font_manager.FontProperties:
    return font_manager.FontProperties(family=[_FONT], size=size, weight=weight)


def fitted(value: Any, room: float, size: float, weight: str = "normal") -> str:
    """Drawable text. If it is longer than `room` inches, its middle gives way."""
    text = whole = drawable(value, weight)
    font, keep = _font(size, weight), len(whole)
    while (
        keep > 3 and (needed := text_to_path.get_text_width_height_descent(text, font, False)[0]) > 72 * room
    ):
        keep = max(min(keep - 1, int(keep * 72 * room / needed)), 3)
        text = whole[: keep // 3] + "…" + whole[keep // 3 - keep :]
    return text


def true_type() -> AbstractContextManager[None]:
    """Journals refuse the Type 3 fonts that matplotlib embeds by default."""
    return rc_context({"pdf.fonttype": 42, "ps.fonttype": 42})


def short_path(path: str) -> str:
    return "/".join(path.split("/")[-2:])


class Canvas(Figure):
    """A matplotlib figure, which a notebook shows without pyplot."""

    _top = 0.0  # of the part that is being drawn

    @staticmethod
    def of_height(height: float, width: float = WIDTH) -> "Canvas":
        canvas = Canvas(figsize=(width, height), dpi=120, facecolor="white")
        canvas.set_layout_engine("none")
        return canvas

    def extend(self, height: float) -> None:
        """Adds a part at the bottom. From now on, places count from that part's top left corner."""
        width, self._top = self.get_size_inches()
        self.set_size_inches(width, self._top + height)
        shrink = self._top / (self._top + height)
        for text in self.texts:
            text.set_y(1 - (1 - text.get_position()[1]) * shrink)
        for axes in self.axes:
            x, y, across, down = axes.get_position(original=True).bounds
            axes.set_position((x, 1 - (1 - y) * shrink, across, down * shrink))

    def _at(self, x: float, y: float) -> tuple[float, float]:
        across, down = self.get_size_inches()
        return x / across, 1 - (self._top + y) / down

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
        """One line, with its top left corner at x, y, and no longer than `room`."""
        text, font = fitted(value, room, size, weight), _font(size, weight)
        self.text(
            *self._at(x, y + size / 90),
            text,
            fontproperties=font,
            color=colour,
            parse_math=False,
            usetex=False,
        )

    def panel(self, x: float, y: float, width: float, height: float) -> Axes:
        across, down = self.get_size_inches()
        return self.add_axes((*self._at(x, y + height), width / across, height / down))

    def colour_bar(
        self,
        place: tuple[float, float, float, float],
        scale: ScalarMappable,
        ticks: Sequence[float],
        style: str,
    ) -> Colorbar:
        """It runs along the longer side of `place`."""
        orientation = "horizontal" if place[2] > place[3] else "vertical"
        bar = self.colorbar(scale, self.panel(*place), orientation=orientation, ticks=ticks, format=style)
        bar.ax.tick_params(labelsize=7, length=2, pad=1.5)
        bar.ax.spines[:].set_color(RULE)
        return bar

    def picture(
        self,
        place: tuple[float, float, float, float],
        pixels: np.ndarray,
        size: Sequence[int] | None = None,
        colour: str | None = None,
    ) -> Axes:
        """As large as fits into `place`, with axes that count the pixels of an image of `size`, or of a box in one."""
        axes, size = self.panel(*place), size or pixels.shape[:2]
        x, y, width, height = size if len(size) == 4 else (0, 0, size[1], size[0])
        rgb = np.broadcast_to(pixels, (*pixels.shape[:2], 3))
        axes.imshow(
            rgb,
            extent=(x, x + width, y + height, y),
            origin="upper",
            aspect="equal",
            interpolation="antialiased",
        )
        axes.set(xticks=[], yticks=[], anchor="SW", xlim=(x, x + width), ylim=(y + height, y))
        for spine in axes.spines.values():
            spine.set(visible=True, color=colour or RULE, linewidth=2 if colour else 0.6)
        return axes

    def savefig(self, fname: Any, **options: Any) -> None:
        # A document of many pages embeds its fonts when it is closed, so the setting is its maker's.
        with nullcontext() if isinstance(fname, PdfPages) else true_type():
            super().savefig(fname, **options)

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
        below = y - min(axes.get_ylim()) < 0.06 * np.ptp(axes.get_ylim())
        y, side = (y + height, "top") if below else (y, "bottom")
        axes.text(x, y, tag, color="white", size=7, weight="bold", ha="left", va=side, bbox=badge)
