"""HTML files that stand alone: pictures are inlined, there is no script, and all text is escaped."""

import base64
import functools
import io
import itertools
import math
import re
from collections import Counter
from collections.abc import Mapping
from typing import Any

import jinja2
import numpy as np
from PIL import Image

from dpatch.report.canvas import Canvas
from dpatch.report.explanation import explanation_figure
from dpatch.report.sheets import cluster_strip, roc_figure
from dpatch.report.tables import Rows, explanation_tables
from dpatch.report.text import interval, percent, shown
from dpatch.results import Review, wilson_interval

# The confusion matrix shows at most this many classes, and numbers in its cells up to the second.
_MOST_CLASSES, _NUMBERED_CLASSES = 120, 30


def _inlined(picture: Canvas | np.ndarray) -> str:
    if isinstance(picture, Canvas):
        data = picture.encoded()
    else:
        Image.fromarray(picture).save(buffer := io.BytesIO(), "png")
        data = buffer.getvalue()
    return "data:image/png;base64," + base64.b64encode(data).decode()


@functools.cache
def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("dpatch.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"inlined": _inlined, "percent": percent, "interval": interval, "shown": shown}
    return environment


def _page(template: str, **values: Any) -> bytes:
    return _templates().get_template(template).render(values).encode()


def result_page(title: str, about: str, figure: Canvas, tables: Mapping[str, Rows]) -> bytes:
    return _page("result.html", title=title, about=about, figure=figure, tables=tables)


def _natural(name: str) -> tuple[str, str]:
    """Sorts s2 before s10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name), name


def _matrix(confusions: Counter[tuple[str, str]], classes: set[str]) -> dict[str, Any]:
    """A cell's shade is the root of its share of the row, so that a rare confusion still shows."""
    sizes, trouble = Counter[str](), Counter[str]()
    for (truth, predicted), count in confusions.items():
        sizes[truth] += count
        trouble.update(dict.fromkeys((truth, predicted), count * (truth != predicted)))
    every = sorted(classes | set(sizes), key=_natural)
    names = sorted(sorted(every, key=lambda name: -trouble[name])[:_MOST_CLASSES], key=_natural)

    def cell(truth: str, predicted: str) -> tuple[str, int, float]:
        count = confusions[truth, predicted]
        return predicted, count, round(0.2 + 0.8 * math.sqrt(count / max(sizes[truth], 1)), 2)

    return {
        "names": names,
        "left_out": len(every) - len(names),
        "cell": int(np.clip(1000 // len(names), 10, 34) if len(names) > 10 else min(400 // len(names), 110)),
        "numbered": len(names) <= _NUMBERED_CLASSES,
        "rows": [(truth, [cell(truth, predicted) for predicted in names]) for truth in names],
        "commonest": [(*pair, count) for pair, count in confusions.most_common() if pair[0] != pair[1]][:10],
    }


def report_page(review: Review) -> bytes:
    evaluation = review.evaluation
    summary, roc = evaluation.summary(), evaluation.roc()
    classes = [
        {
            "name": name,
            **own,
            "rate": own["errors"] / own["images"],
            "bounds": wilson_interval(own["errors"], own["images"]),
        }
        for name, own in summary["classes"].items()
    ]
    clusters = itertools.groupby(review.clusters, lambda cluster: cluster.label)
    return _page(
        "report.html",
        title="Evaluation",
        about=f"{review.model} · {' and '.join(review.rules)} · {len(evaluation.predictions.classes):,} classes",
        summary=summary,
        classes=sorted(classes, key=lambda own: (-own["rate"], _natural(own["name"]))),
        widest=max(own["bounds"][1] for own in classes),
        matrix=_matrix(evaluation.confusions(), set(map(str, evaluation.predictions.classes))),
        roc=roc
        and {"figure": roc_figure(*roc), "equal": roc[2], "positive": evaluation.positive},
        mistakes=[
            (truth, own, explanation_figure(own), explanation_tables(own)) for truth, own in review.mistakes
        ],
        clusters=[(label, [(one, cluster_strip(one)) for one in own]) for label, own in clusters],
        failures=evaluation.predictions.failures,
    )
