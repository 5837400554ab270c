"""HTML files that stand alone: pictures are inlined, there is no script, and all text is escaped."""

import base64
import functools
import io
import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import jinja2
import numpy as np
from PIL import Image

from dpatch.report.canvas import Canvas
from dpatch.report.colours import class_colour
from dpatch.report.confusions import most_confused, natural
from dpatch.report.detector import draw_curve, draw_inspection, draw_scores
from dpatch.report.detector_text import DETECTOR_MEASURES, PIXEL_MEASURES, detector_cautions, kind_rows
from dpatch.report.evaluation import draw_reliability, draw_roc, panel_figure
from dpatch.report.explanation import draw_explanation
from dpatch.report.paging import Page
from dpatch.report.sheets import cluster_strip
from dpatch.report.tables import Rows, explanation_tables, inspection_tables
from dpatch.report.text import MEASURES, basis, cautions, estimate, headlines, percent, shown
from dpatch.results import Audit, DetectorEvaluation, Evaluation, Explanation, Inspection, Review

# The confusion matrix shows at most this many classes, and numbers in its cells up to the second.
_MOST_CLASSES, _NUMBERED_CLASSES = 120, 30


class Section(NamedTuple):
    about: str
    figure: Canvas
    tables: Mapping[str, Rows]


def _inlined(picture: Canvas | np.ndarray, format: str = "png") -> str:
    if isinstance(picture, Canvas):
        data = picture.encoded(format)
    else:
        Image.fromarray(picture[:, :, 0] if picture.shape[2:] == (1,) else picture).save(
            buffer := io.BytesIO(), format
        )
        data = buffer.getvalue()
    return f"data:image/{format};base64," + base64.b64encode(data).decode()


@functools.cache
def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("dpatch.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "inlined": _inlined,
        "percent": percent,
        "estimate": estimate,
        "headlines": headlines,
        "shown": shown,
    }
    return environment


def _page(template: str, **values: Any) -> bytes:
    return _templates().get_template(template).render(values).encode()


def result_page(title: str, sections: Iterable[Section]) -> bytes:
    return _page("result.html", title=title, sections=sections)


def audit_page(audit: Audit, pages: Sequence[Page], suspects: Canvas, tables: Mapping[str, Rows]) -> bytes:
    return _page("audit.html", title="Audit", audit=audit, pages=pages, suspects=suspects, tables=tables)


def _matrix(evaluation: Evaluation) -> dict[str, Any]:
    """A cell's shade is the root of its share of the row, so that a rare confusion still shows."""
    names, counts, shares, left_out = most_confused(evaluation, _MOST_CLASSES)
    shades, commonest = np.round(0.2 + 0.8 * np.sqrt(shares), 2), evaluation.confusions().most_common()
    return {
        "names": names,
        "left_out": left_out,
        "cell": int(np.clip(1000 // len(names), 10, 34) if len(names) > 10 else min(400 // len(names), 110)),
        "numbered": len(names) <= _NUMBERED_CLASSES,
        "rows": [(truth, zip(names, counts[k], shades[k], strict=True)) for k, truth in enumerate(names)],
        "commonest": [(*pair, count) for pair, count in commonest if pair[0] != pair[1]][:10],
    }


def _classes(figures: Mapping[str, Any], names: list[str]) -> list[dict[str, Any]]:
    """The least sensitive first."""
    rows = [
        {"name": name, "colour": class_colour(name, names), **row} for name, row in figures["classes"].items()
    ]
    return sorted(rows, key=lambda row: (row["sensitivity"], natural(row["name"])))


def _mistake(truth: str, explanation: Explanation) -> tuple[str, Explanation, Canvas, Mapping[str, Rows]]:
    draw_explanation(canvas := Canvas.of_height(0), explanation, named=True)
    return truth, explanation, canvas, explanation_tables(explanation)


def detector_page(
    model: str, evaluation: DetectorEvaluation, mistakes: list[tuple[str, Inspection]]
) -> bytes:
    """`mistakes` come with their true labels."""

    def drawn(inspection: Inspection) -> Canvas:
        draw_inspection(canvas := Canvas.of_height(0), inspection, named=True)
        return canvas

    summary = evaluation.summary()
    return _page(
        "detector.html",
        title="Evaluation",
        about=model,
        summary=summary,
        basis=basis(summary),
        cautions=detector_cautions(summary),
        measures=DETECTOR_MEASURES,
        pixel_measures=PIXEL_MEASURES,
        roc=panel_figure(draw_curve, evaluation),
        scores=panel_figure(draw_scores, evaluation),
        kinds=kind_rows(summary),
        mistakes=[(truth, one, drawn(one), inspection_tables(one)) for truth, one in mistakes],
        failures=evaluation.predictions.failures,
    )


def report_page(review: Review) -> bytes:
    evaluation = review.evaluation
    summary, roc = evaluation.summary(), evaluation.roc()
    clusters = itertools.groupby(review.clusters, lambda cluster: cluster.label)
    about = [review.model, " and ".join(review.rules), f"{len(evaluation.names):,} classes"]
    return _page(
        "report.html",
        title="Cross-validation" if "folds" in summary else "Evaluation",
        about=" · ".join(filter(None, about)),
        summary=summary,
        basis=basis(summary),
        cautions=cautions(summary),
        measures=MEASURES,
        classes=functools.partial(_classes, names=evaluation.names),
        matrix=_matrix(evaluation),
        equal_error=roc and roc[2],
        roc=summary["auc"] is not None and panel_figure(draw_roc, evaluation),
        reliability=panel_figure(draw_reliability, evaluation),
        mistakes=[_mistake(*mistake) for mistake in review.mistakes],
        clusters=[(label, [(one, cluster_strip(one)) for one in some]) for label, some in clusters],
        failures=evaluation.predictions.failures,
    )
