"""The picture of any result, as a figure or as a file."""

from dpatch.errors import InputError
from dpatch.report import pages, sheets, tables
from dpatch.report.canvas import Canvas
from dpatch.report.explanation import explanation_figure
from dpatch.results import Audit, Cluster, Explanation, Matches

_MOST_ROWS = 1000


def plot(result: Explanation | Matches | Audit | list[Cluster]) -> Canvas:
    """A matplotlib figure of what `explain`, `search`, `audit` or `top_clusters` returned."""
    if isinstance(result, Explanation):
        return explanation_figure(result)
    if isinstance(result, Matches):
        return sheets.matches_figure(result)
    if isinstance(result, Audit):
        return sheets.audit_figure(result)
    if isinstance(result, list) and all(isinstance(one, Cluster) for one in result):
        return sheets.clusters_figure(result)
    raise InputError(
        f"cannot plot a {type(result).__name__}; give what explain, search, audit or top_clusters returned"
    )


def as_file(result: Explanation | Matches | Audit, format: str) -> bytes:
    """`format` is html, or one that matplotlib writes."""
    figure = plot(result)
    if format != "html":
        return figure.encoded(format)
    if isinstance(result, Explanation):
        return pages.result_page("Explanation", result.image.path, figure, tables.explanation_tables(result))
    if isinstance(result, Matches):
        return pages.result_page("Search", result.query.path, figure, tables.match_tables(result))
    about = f"Near-duplicates have a similarity of at least {result.threshold}."
    return pages.result_page("Audit", about, figure, tables.audit_tables(result, _MOST_ROWS))
