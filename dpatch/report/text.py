"""Users' text in a terminal or a spreadsheet."""

import csv
import io
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from dpatch.results import Detections, Predictions

# Control codes, and the marks that change the direction of text.
_OBEYED = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_NUMBER_OR_SIGN = re.compile(r"[+-]((\d+\.?\d*|\.\d+)([eE][+-]?\d+)?)?")


PREDICTION_COLUMNS = ("path", "predicted", "probability", "error")
DETECTION_COLUMNS = ("path", "predicted", "score", "p_value", "error")


def shown(value: Any) -> str:
    """As text that a terminal shows and does not obey."""
    return _OBEYED.sub(lambda match: match[0].encode("unicode_escape").decode(), str(value))


def cell(value: Any) -> str:
    """As text that a spreadsheet does not run."""
    text = str(value)
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER_OR_SIGN.fullmatch(text) else text


def as_csv(rows: Iterable[Sequence[Any]], *, terminal: bool = False) -> str:
    lines = []
    for row in rows:
        # The writer quotes a line break only if it is part of its own line ending.
        csv.writer(line := io.StringIO()).writerow(
            [cell(shown(value) if terminal else value) for value in row]
        )
        lines.append(line.getvalue()[:-2] + "\n")
    return "".join(lines)


def prediction_columns(classes: Sequence[Any], all_classes: bool = False) -> tuple[str, ...]:
    return (*PREDICTION_COLUMNS, *(f"p_{label}" for label in classes if all_classes))


def _detection_rows(found: Detections) -> Iterable[Sequence[Any]]:
    for path, label, *figures, error in zip(
        found.paths, found.predicted, found.scores, found.p_values, found.errors, strict=True
    ):
        yield (
            (path, "", "", "", error) if error else (path, label, *(f"{value:.7g}" for value in figures), "")
        )


def prediction_rows(
    predictions: Predictions | Detections, all_classes: bool = False
) -> Iterable[Sequence[Any]]:
    if isinstance(predictions, Detections):
        yield from _detection_rows(predictions)
        return
    best = predictions.probabilities.max(axis=1)
    listed = predictions.probabilities[:, : None if all_classes else 0]
    for path, label, probability, error, each in zip(
        predictions.paths, predictions.predicted, best, predictions.errors, listed, strict=True
    ):
        if error:
            yield (path, "", "", error, *[""] * len(each))
        else:
            # Significant digits, so that small probabilities still rank the images.
            yield (path, label, f"{probability:.6f}", "", *(f"{value:.9g}" for value in each))


def table(rows: Sequence[Sequence[Any]]) -> str:
    """Aligned columns; all but the first to the right."""
    texts = [[shown(value) for value in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*texts, strict=True)]
    return "\n".join(
        "  ".join(
            [
                row[0].ljust(widths[0]),
                *(text.rjust(width) for text, width in zip(row[1:], widths[1:], strict=True)),
            ]
        )
        for row in texts
    )


def percent(share: float) -> str:
    return f"{100 * share:.2f}%"


def interval(bounds: Sequence[float]) -> str:
    return f"{percent(bounds[0])} to {percent(bounds[1])}"


MEASURES = {
    "auc": "AUC",
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "precision": "Precision",
}
_MOST_CLASSES = 30


def estimate(figures: Mapping[str, Any], name: str, digits: int = 2) -> tuple[str, str]:
    """A figure of a summary, and its interval. `digits` are the decimals of a percentage."""
    if figures[name] is None:
        return "n/a", ""
    style = ".3f" if name == "auc" else f".{digits}%"
    low, high = figures["interval" if name == "error_rate" else f"{name}_interval"]
    return f"{figures[name]:{style}}", f"{low:{style}} to {high:{style}}"


def with_interval(figures: Mapping[str, Any], name: str, digits: int = 2) -> str:
    value, bounds = estimate(figures, name, digits)
    return f"{value} ({bounds})" if bounds else value


def headlines(figures: Mapping[str, Any]) -> dict[str, str]:
    """The titles of the figures that follow the error rate, by their names in a summary."""
    rest = MEASURES if "positive" in figures else {"auc": "Macro AUC"}
    return {"balanced_error_rate": "Balanced error rate"} | rest


def basis(summary: Mapping[str, Any]) -> list[str]:
    """Sentences on what the figures rest on."""
    lines = []
    if "folds" in summary:
        lines.append(
            f"Cross-validated in {summary['folds']} folds: no image was judged by a model trained on it."
        )
    if "by_group" in summary:
        lines.append(f"Groups: {summary['groups']:,}. The intervals allow for a group's images being alike.")
    if summary["trained_on"]["images"]:
        lines.append(f"Left out because the model was trained on them: {summary['trained_on']['images']:,}")
    return lines


def cautions(summary: Mapping[str, Any]) -> list[str]:
    """Sentences on why the figures may mislead."""
    if not summary["images"]:
        return ["No image is left to measure. Give images that the model was not trained on."]
    if groups := summary["trained_on"]["groups"]:
        return [
            f"The model was trained on images of {groups:,} of the test groups, so new groups may fare worse "
            "than these figures say. Keep each group on one side of the split."
        ]
    return []


def _figure_lines(figures: Mapping[str, Any], counted: str) -> list[str]:
    rate, bounds = estimate(figures, "error_rate")
    balanced, *rest = (
        f"{title}: {with_interval(figures, name)}" for name, title in headlines(figures).items()
    )
    positive = [f"Positive class: {shown(figures['positive'])}"] if "positive" in figures else []
    return [
        f"Error rate: {rate} ({figures['errors']:,} of {figures[counted]:,} {counted})",
        f"95% interval: {bounds}",
        balanced,
        *positive,
        *rest,
    ]


def _class_lines(classes: Mapping[str, Mapping[str, Any]]) -> list[str]:
    hardest = set(sorted(classes, key=lambda name: classes[name]["sensitivity"])[:_MOST_CLASSES])
    rows = [
        (name, f"{figures['images']:,}", *(with_interval(figures, measure, 1) for measure in MEASURES))
        for name, figures in classes.items()
        if name in hardest
    ]
    lines = table([("Class", "Images", *MEASURES.values()), *rows]).split("\n")
    if len(rows) < len(classes):
        lines.append(
            f"These are the {len(rows)} least sensitive of {len(classes):,} classes; --json lists all."
        )
    return lines


def evaluation_lines(summary: Mapping[str, Any]) -> list[str]:
    """An evaluation's summary, for the terminal."""
    lines = _figure_lines(summary, "images") if summary["images"] else []
    lines += basis(summary)
    if summary["unreadable"]:
        lines.append(f"Left out as unreadable: {summary['unreadable']:,}")
    lines += [f"Warning: {sentence}" for sentence in cautions(summary)]
    if len(summary["classes"]) > 2:
        lines += ["", *_class_lines(summary["classes"])]
    if pooled := summary.get("by_group"):
        lines += ["", "By group, from the mean probabilities of its images:"]
        if pooled["groups"]:
            lines += [f"  {line}" for line in _figure_lines(pooled, "groups")]
        if pooled["mixed"]:
            lines.append(f"  Groups left out for their mixed labels: {pooled['mixed']:,}")
    return lines
