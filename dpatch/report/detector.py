"""The pictures of a detector: an inspection of one image, and an evaluation."""

import numpy as np

from dpatch.report.canvas import MARGIN, WIDTH, Canvas, mark, short_path
from dpatch.report.colours import GREY, INK, PALETTE
from dpatch.report.evaluation import SIDE, unit_square
from dpatch.report.heat import ALARM, LEVELS, heated, scale_bar
from dpatch.results import DetectorEvaluation, Finding, Inspection, Region

_GAP, _HEAD, _TILE, _ROW = 0.2, 1.15, 1.5, 2.05
_HALF = (WIDTH - 2 * MARGIN - _GAP) / 2
_GOOD = PALETTE[0]


def _close_up(canvas: Canvas, x: float, y: float, patch: Region, reach: float, colour: str) -> None:
    """The patch in the middle of a square, `reach` times as wide."""
    axes, (left, top, width, height) = (
        canvas.picture((x, y, _TILE, _TILE), patch.picture, patch.frame),
        patch.box,
    )
    mark(axes, patch.pixels, colour)
    x, y, half = left + width / 2, top + height / 2, reach * max(width, height) / 2
    axes.set(xlim=(x - half, x + half), ylim=(y + half, y - half))


def _finding(canvas: Canvas, x: float, y: float, number: int, one: Finding, colour: str, named: bool) -> None:
    reach = float(np.clip(1.5 * max(one.region.box[2:]) / max(one.patch.box[2:]), 6, 14))
    _close_up(canvas, x, y, one.patch, reach, colour)
    where = "x {}, y {}, {} × {}".format(*one.region.pixels)
    canvas.write(x, y + _TILE + 0.07, f"{number}  score {one.score:.3g}", _TILE, 8, weight="bold")
    canvas.write(x, y + _TILE + 0.23, where, _TILE, 8, GREY)
    if one.match and one.seen:
        _close_up(canvas, x := x + _TILE + 0.05, y, one.seen, reach, _GOOD)
        whole = canvas.picture((x + _TILE + 0.05, y, _TILE, _TILE), one.match.picture, one.match.frame)
        mark(whole, one.match.pixels, _GOOD)
        turn = ", turned" * (not np.array_equal(one.seen.picture, one.match.picture))
        canvas.write(x, y + _TILE + 0.07, f"The nearest good patch{turn}", 2 * _TILE, 8)
        source = f"{short_path(one.match.path)}, " * named + "x {}, y {}".format(*one.match.pixels)
        canvas.write(x, y + _TILE + 0.23, source, 2 * _TILE, 8, GREY)


def draw_inspection(canvas: Canvas, inspection: Inspection, named: bool) -> None:
    """Below what the canvas has so far. Files are named only if `named`."""
    image, threshold, flagged = inspection.image, inspection.threshold, inspection.predicted == "anomalous"
    height, colour = (
        float(np.clip(_HALF * image.frame[3] / image.frame[2], 0.5, 3.8)),
        ALARM if flagged else GREY,
    )
    top = _HEAD + height + 0.85
    canvas.extend(top + _ROW * -(-len(inspection.findings) // 2))
    canvas.write(
        MARGIN,
        0.22,
        inspection.predicted.capitalize(),
        size=15,
        colour=ALARM if flagged else INK,
        weight="bold",
    )
    facts = f"score {inspection.score:.3g}, threshold {threshold:.3g}, p-value {inspection.p_value:.2g}"
    canvas.write(MARGIN, 0.54, f"{short_path(image.path)}  ·  " * named + facts, colour=GREY)

    canvas.write(
        MARGIN,
        _HEAD - 0.24,
        "The flagged regions" if flagged else "The strangest places",
        size=10,
        weight="bold",
    )
    axes = canvas.picture((MARGIN, _HEAD, _HALF, height), image.picture, image.frame)
    for number, one in enumerate(inspection.findings, 1):
        mark(axes, one.region.pixels, colour, str(number), not flagged)
        x, y = MARGIN + (number - 1) % 2 * (_HALF + _GAP), top + (number - 1) // 2 * _ROW
        _finding(canvas, x, y, number, one, colour, named)
    x = MARGIN + _HALF + _GAP
    canvas.write(x, _HEAD - 0.24, "Distance to the nearest good patch", _HALF, 10, weight="bold")
    canvas.picture((x, _HEAD, _HALF, height), heated(image.picture / 255, inspection.map, threshold))
    bar = canvas.panel(x, _HEAD + height + 0.08, SIDE, 0.1)
    bar.imshow(scale_bar(360, 1), extent=(0, LEVELS[-1], 0, 1), aspect="auto")
    bar.set_xticks(
        [0, 1, LEVELS[-1]], ["0", f"threshold {threshold:.3g}", f"{LEVELS[-1] * threshold:.3g}"], size=8
    )
    bar.set_yticks([])
    canvas.write(MARGIN, top - 0.28, "The strangest patch of each", size=10, weight="bold")


def draw_curve(canvas: Canvas, x: float, y: float, evaluation: DetectorEvaluation) -> None:
    from sklearn.metrics import roc_curve

    axes, summary, rows = (
        unit_square(canvas, x, y, "False alarms", "Defects detected"),
        evaluation.summary(),
        evaluation.counted,
    )
    if summary["auc"] is None:
        return canvas.write(x + 0.2, y + 0.2, "A curve needs good and defective images", SIDE, colour=GREY)
    false, true, _ = roc_curve(evaluation.defective[rows], evaluation.predictions.scores[rows])
    axes.plot(false, true, color=ALARM, clip_on=False, zorder=3, label=f"AUC {summary['auc']:.3f}")
    point = summary["false_alarm_rate"], summary["detection_rate"]
    axes.plot(*point, "o", color=INK, markersize=5, clip_on=False, zorder=4, label="the threshold")
    axes.legend(loc="lower right", fontsize=8)


def draw_scores(canvas: Canvas, x: float, y: float, evaluation: DetectorEvaluation) -> None:
    axes, threshold = canvas.panel(x, y, SIDE, SIDE), evaluation.predictions.threshold
    sets = {
        "good, in training": (evaluation.trained_scores, GREY, "step"),
        "good": (evaluation.scores_of(False), _GOOD, "stepfilled"),
        "defective": (evaluation.scores_of(True), ALARM, "stepfilled"),
    }
    bins = np.histogram_bin_edges(
        np.concatenate([[threshold], *(scores for scores, *_ in sets.values())]), 40
    )
    for label, (scores, colour, kind) in sets.items():
        if len(scores):
            weights, style = (
                np.full(len(scores), 1 / len(scores)),
                {"histtype": kind, "alpha": 1 if kind == "step" else 0.55},
            )
            axes.hist(scores, bins.tolist(), weights=weights, color=colour, label=label, **style)  # type: ignore[arg-type]
    axes.axvline(threshold, color=INK, linestyle="--", linewidth=1, label="the threshold")
    axes.set_xlabel("Score", size=9)
    axes.set_ylabel("Share of the images", size=9)
    axes.tick_params(labelsize=8)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(fontsize=8)


def detector_figure(evaluation: DetectorEvaluation) -> Canvas:
    canvas = Canvas.of_height(5.1)
    canvas.write(MARGIN, 0.22, f"Evaluation on {len(evaluation.counted):,} images", size=15, weight="bold")
    for x, title, draw in ((1.0, "ROC", draw_curve), (5.8, "Scores", draw_scores)):
        canvas.write(x, 0.7, title, SIDE, 10, weight="bold")
        draw(canvas, x, 1.0, evaluation)
    return canvas
