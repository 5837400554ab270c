"""Users' text in a terminal or a spreadsheet."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from typing import Any

from dpatch.results import Predictions

# Control codes, and the marks that change the direction of text.
_OBEYED = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_NUMBER_OR_SIGN = re.compile(r"[+-]((\d+\.?\d*|\.\d+)([eE][+-]?\d+)?)?")


PREDICTION_COLUMNS = ("path", "predicted", "probability", "error")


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


def prediction_rows(predictions: Predictions) -> Iterable[Sequence[Any]]:
    best = predictions.probabilities.max(axis=1)
    for path, label, probability, error in zip(
        predictions.paths, predictions.predicted, best, predictions.errors, strict=True
    ):
        yield (path, "", "", error) if error else (path, label, f"{probability:.6f}", "")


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
