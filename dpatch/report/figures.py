"""The picture of any result, as a figure or as a file. Only in an HTML page does it name files."""

import io
from collections.abc import Iterator, Sequence
from typing import Any, cast

from matplotlib.backends.backend_pdf import PdfPages

from dpatch.errors import InputError
from dpatch.report import pages, sheets, tables
from dpatch.report.canvas import Canvas, true_type
from dpatch.report.detector import detector_figure, draw_inspection
from dpatch.report.evaluation import evaluation_figure
from dpatch.report.explanation import draw_explanation
from dpatch.report.paging import paged
from dpatch.report.slide_maps import map_figure
from dpatch.results import (
    Audit,
    Cluster,
    DetectorEvaluation,
    Evaluation,
    Explanation,
    Inspection,
    Matches,
    TileMap,
)

_MOST_ROWS, _MOST_STACKED = 1000, 10

# Rows of copies on a sheet, and on a page in HTML.
_SHEET_ROWS, _PAGE_ROWS = 7, 20

# A PDF's pictures stay in memory until it is written. Beyond so many sheets, they become coarser.
_FINE_SHEETS = 30

OfOneImage = Explanation | Inspection | Matches
Result = OfOneImage | Audit


def _is_list_of(kinds: Any, result: Any) -> bool:
    return isinstance(result, list | tuple) and all(isinstance(one, kinds) for one in result)


def require_room(count: int, format: str) -> None:
    """Refuses more explanations or searches than a file of this format takes."""
    if count > _MOST_STACKED and format not in ("pdf", "html"):
        raise InputError(
            f"one picture takes at most {_MOST_STACKED} results, not {count:,}; "
            "draw fewer at a time, or have the command write a .pdf or .html file"
        )


def _stacked(results: Sequence[Any], named: bool = False) -> Canvas:
    canvas = Canvas.of_height(0)
    for result in results:
        if isinstance(result, Explanation):
            draw_explanation(canvas, result, named)
        elif isinstance(result, Inspection):
            draw_inspection(canvas, result, named)
        elif isinstance(result, Matches):
            sheets.draw_matches(canvas, result, named)
        else:
            sheets.draw_copies(canvas, result, paged(result.groups, _SHEET_ROWS), 0)
            sheets.draw_suspects(canvas, result, named)
    return canvas


def plot(
    result: Result | Evaluation | DetectorEvaluation | TileMap | Sequence[OfOneImage] | list[Cluster],
) -> Canvas:
    """A matplotlib figure of what `evaluate`, `explain`, `search`, `audit` or `top_clusters` returned.

    A list of up to 10 explanations or searches is stacked in its order. No file is named.
    Of an audit's groups, it has the first page.
    """
    if isinstance(result, Evaluation):
        return evaluation_figure(result)
    if isinstance(result, TileMap):
        return map_figure(result)
    if isinstance(result, DetectorEvaluation):
        return detector_figure(result)
    if isinstance(result, Result):
        return _stacked([result])
    if _is_list_of(Cluster, result):
        return sheets.clusters_figure(cast(list[Cluster], result))
    if _is_list_of(OfOneImage, result):
        require_room(len(result), "png")
        return _stacked(result)
    raise InputError(
        f"cannot plot a {type(result).__name__}; give what evaluate, explain, search, audit or top_clusters returned"
    )


def _section(result: OfOneImage) -> pages.Section:
    figure = _stacked([result], named=True)
    if isinstance(result, Explanation):
        return pages.Section(result.image.path, figure, tables.explanation_tables(result))
    if isinstance(result, Inspection):
        return pages.Section(result.image.path, figure, tables.inspection_tables(result))
    return pages.Section(result.query.path, figure, tables.match_tables(result))


def _audit_page(audit: Audit) -> bytes:
    sheets.draw_suspects(suspects := Canvas.of_height(0), audit, named=True)
    return pages.audit_page(
        audit, paged(audit.groups, _PAGE_ROWS), suspects, tables.remark_tables(audit, _MOST_ROWS)
    )


def _audit_sheets(audit: Audit) -> Iterator[Canvas]:
    copies = paged(audit.groups, _SHEET_ROWS)
    for number in range(len(copies)):
        sheets.draw_copies(canvas := Canvas.of_height(0), audit, copies, number)
        canvas.set_dpi(max(canvas.dpi * min(_FINE_SHEETS / len(copies), 1) ** 0.5, 30))
        yield canvas
    if audit.suspects is not None:
        sheets.draw_suspects(canvas := Canvas.of_height(0), audit, named=False)
        yield canvas


def as_file(result: Result | Sequence[OfOneImage], format: str) -> bytes:
    """`format` is html, or one that matplotlib writes. A PDF has a page for each of a list, and all of an audit."""
    results = [result] if isinstance(result, OfOneImage) else result
    if not results:
        raise InputError("there is no result to draw; give at least one image")
    if format == "html":
        if isinstance(results, Audit):
            return _audit_page(results)
        title = "Search" if isinstance(results[0], Matches) else "Explanation"
        return pages.result_page(title, map(_section, results))
    if format != "pdf":
        return plot(result).encoded(format)
    with true_type(), PdfPages(buffer := io.BytesIO()) as document:
        for canvas in _audit_sheets(results) if isinstance(results, Audit) else map(plot, results):
            document.savefig(canvas, dpi=canvas.dpi)
            canvas.clear()
    return buffer.getvalue()
