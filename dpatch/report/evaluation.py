"""The pictures of an evaluation: confusions, ROC curves and the reliability diagram."""

import textwrap
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import PowerNorm
from matplotlib.lines import Line2D

from dpatch.report.canvas import MARGIN, Canvas, fitted
from dpatch.report.colours import GREY, INK, RULE, class_colour
from dpatch.report.confusions import most_confused
from dpatch.report.text import basis, cautions, estimate, headlines
from dpatch.results import Evaluation

SIDE = 3.5
_MOST_CLASSES, _NUMBERED_CLASSES, _MOST_CURVES = 25, 12, 10


def unit_square(canvas: Canvas, x: float, y: float, across: str, up: str) -> Axes:
    axes = canvas.panel(x, y, SIDE, SIDE)
    axes.plot([0, 1], [0, 1], color=GREY, linewidth=0.7, linestyle=":")
    axes.set(xlim=(0, 1), ylim=(0, 1))
    axes.set_xlabel(across, size=9)
    axes.set_ylabel(up, size=9)
    axes.tick_params(labelsize=8)
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def draw_roc(canvas: Canvas, x: float, y: float, evaluation: Evaluation) -> None:
    """The positive class, or else the classes with the lowest AUC, each against the rest."""
    axes = unit_square(
        canvas, x, y, "False positive rate (1 − specificity)", "True positive rate (sensitivity)"
    )
    classes, names = evaluation.summary()["classes"], evaluation.names
    areas = {name: figures["auc"] for name, figures in classes.items() if figures["auc"] is not None}
    drawn = sorted(areas, key=areas.__getitem__)[:_MOST_CURVES]
    lines: list[Line2D] = []
    labels = []
    for name in names:
        if name in drawn and evaluation.positive in (None, name) and (curve := evaluation.curve(name)):
            colour = class_colour(name, names)
            style = ("-", "--", ":", "-.")[sum(line.get_color() == colour for line in lines) % 4]
            lines += axes.plot(*curve, color=colour, ls=style, clip_on=False, zorder=3)
            labels.append(f"{areas[name]:.3f}  {fitted(name, 1.2, 8)}")
    if roc := evaluation.roc():
        lines += axes.plot(roc[2], 1 - roc[2], "o", color=INK, markersize=5, clip_on=False, zorder=4)
        labels.append(f"equal error {roc[2]:.1%}")
    if not lines:
        return canvas.write(x + 0.2, y + 0.2, "A curve needs images of two classes", SIDE, colour=GREY)
    title = "AUC" if len(drawn) == len(areas) else f"AUC, the lowest of {len(areas):,}"
    legend = axes.legend(
        lines, labels, loc="lower right", title=title, fontsize=8, title_fontsize=8, edgecolor=RULE
    )
    for text in legend.get_texts():
        text.set(parse_math=False, usetex=False)


def draw_reliability(canvas: Canvas, x: float, y: float, evaluation: Evaluation) -> None:
    """A dot's area grows with its bin's images."""
    axes = unit_square(
        canvas, x, y, "Probability of the predicted class", "Share right, with its 95% interval"
    )
    if not (bins := evaluation.reliability()):
        return
    confidence, accuracy, bounds, images = (
        np.array([one[name] for one in bins])
        for name in ("confidence", "accuracy", "accuracy_interval", "images")
    )
    axes.vlines(confidence, *bounds.T, color=GREY, linewidth=1, clip_on=False)
    axes.scatter(confidence, accuracy, 8 + 110 * images / images.max(), color=INK, clip_on=False, zorder=3)
    canvas.write(x + 0.1, y, f"calibration error {evaluation.calibration_error():.3f}", SIDE, 8, GREY)


def _draw_confusions(canvas: Canvas, x: float, y: float, evaluation: Evaluation) -> None:
    matrix, side = most_confused(evaluation, _MOST_CLASSES), 3.0
    count, axes = len(matrix.names), canvas.panel(x, y, side, side)
    # By the root, so that a rare confusion still shows.
    scale = axes.pcolormesh(matrix.shares, cmap="Greys", norm=PowerNorm(0.5, 0, 1))
    size = 8 if count <= _NUMBERED_CLASSES else 6
    labels, middles = [fitted(name, 0.85, size) for name in matrix.names], np.arange(count) + 0.5
    style: dict[str, Any] = {"size": size, "parse_math": False, "usetex": False}
    axes.set_xticks(middles, labels, rotation=90 * (max(map(len, labels)) * count > 36), **style)
    axes.set_yticks(middles, labels, **style)
    axes.set_xlabel("Predicted", size=9)
    axes.set_ylabel("True class", size=9)
    axes.set_ylim(count, 0)
    axes.tick_params(length=0)
    axes.spines[:].set_color(RULE)
    if count <= _NUMBERED_CLASSES:
        size = min(8 if count > 5 else 12, 290 // (count * (len(str(matrix.counts.max())) + 1)))
        for row, column in np.argwhere(matrix.counts):
            ink = "white" if matrix.shares[row, column] > 0.35 else INK
            text = str(matrix.counts[row, column])
            axes.text(column + 0.5, row + 0.5, text, size=size, color=ink, ha="center", va="center")
    bar = canvas.colour_bar((x + side + 0.08, y, 0.1, side), scale, [0, 0.05, 0.25, 0.5, 1], "{x:.0%}")
    bar.set_label("Share of the true class", size=8)
    title = (
        f"The {count} most confused of {count + matrix.left_out:,} classes"
        if matrix.left_out
        else "Confusions"
    )
    canvas.write(x, y - 0.26, title, SIDE, 10, weight="bold")


def _draw_figures(canvas: Canvas, x: float, y: float, summary: Mapping[str, Any]) -> None:
    title = f"With {summary['positive']} as positive" if "positive" in summary else "Figures"
    canvas.write(x, y - 0.26, title, SIDE, 10, weight="bold")
    canvas.write(x + 2.4, y + 0.05, "95% interval", 1.5, 8, GREY)
    for name, title in ({"error_rate": "Error rate"} | headlines(summary)).items():
        y += 0.26
        value, bounds = estimate(summary, name, 1)
        canvas.write(x, y, title, 1.6)
        canvas.write(x + 1.6, y, value, 0.8, weight="bold")
        canvas.write(x + 2.4, y, bounds, 1.5, colour=GREY)
    y += 0.25
    for sentence in cautions(summary) + basis(summary):
        for line in textwrap.wrap(sentence, 58):
            canvas.write(x, y := y + 0.16, line, 3.8, 8)


def panel_figure(draw: Callable[[Canvas, float, float, Any], None], evaluation: Any) -> Canvas:
    draw(canvas := Canvas.of_height(4.2, 4.4), 0.7, 0.15, evaluation)
    return canvas


def evaluation_figure(evaluation: Evaluation) -> Canvas:
    canvas, summary = Canvas.of_height(9.6), evaluation.summary()
    groups = f" in {summary['groups']:,} groups" * ("by_group" in summary)
    canvas.write(MARGIN, 0.22, f"Evaluation on {summary['images']:,} images{groups}", size=15, weight="bold")
    _draw_confusions(canvas, 1.4, 0.95, evaluation)
    _draw_figures(canvas, 5.9, 0.95, summary)
    for x, title, draw in ((1.4, "ROC", draw_roc), (5.9, "Reliability", draw_reliability)):
        canvas.write(x, 5.2, title, SIDE, 10, weight="bold")
        draw(canvas, x, 5.5, evaluation)
    return canvas
