"""Excel workbooks, through openpyxl."""

import datetime
import io
import re
import warnings
from contextlib import closing
from typing import Any

from dpatch.errors import InputError
from dpatch.images.failures import one_line
from dpatch.images.tables.cells import bare, canonical, clean, listed
from dpatch.images.tables.layout import Record, find_layout
from dpatch.images.tables.options import TableOptions
from dpatch.images.tables.table import Table

# A number format of zeros, with text before and after them: 000, 0.0, "IMG_"0000.
_LITERAL = r'((?:"[^"]*"|\\.|-)*)'
_FIXED_POINT = re.compile(rf"{_LITERAL}#*(0+)(?:\.(0+))?{_LITERAL}")


def open_workbook(data: bytes, name: str, options: TableOptions) -> Table:
    """The one sheet that holds a table of images, or that the condition `sheet=NAME` names."""
    sheets, where = _sheets(data, name), []
    titles = {canonical(title): title for title in sheets}
    named = set()
    for condition in options.where:
        column, _, value = condition.partition("=")
        if bare(column) == "sheet" and canonical(value) in titles:
            named.add(titles[canonical(value)])
        else:
            where.append(condition)
    layouts = {title: find_layout(records, options.headings) for title, records in sheets.items()}
    likely = [title for title, layout in layouts.items() if layout.names_images or layout.known_headings]
    candidates = sorted(named) or likely or list(sheets)
    if not candidates:
        raise InputError(f"{name} is empty; add a row of path,label for each image")
    if len(candidates) > 1:
        raise InputError(f"{name} has the sheets {listed(candidates)}; choose one with --where sheet=NAME")
    (title,) = candidates
    return Table(name, lambda: sheets[title], layouts[title], tuple(where), "give each column a heading")


def _sheets(data: bytes, name: str) -> dict[str, list[Record]]:
    """The visible sheets that are not empty."""
    import openpyxl

    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="openpyxl")  # of styles and extensions that it drops
            with closing(openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True)) as book:
                visible = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
                return {sheet.title: records for sheet in visible if (records := _records(sheet))}
    except MemoryError:
        raise
    except Exception as error:  # of zipfile, of the XML parser, or of any part of openpyxl
        raise InputError(
            f"cannot read {name} as a workbook: {one_line(error)}; "
            "save it as .xlsx with no password, or as 'CSV UTF-8'"
        ) from error


def _records(sheet: Any) -> list[Record]:
    sheet.reset_dimensions()  # Some writers state too few rows.
    rows = ([clean(_shown(cell)) for cell in row] for row in sheet.iter_rows())
    return [(line, cells) for line, cells in enumerate(rows, 1) if any(cells)]


def _shown(cell: Any) -> str:
    value = cell.value
    if value is None:
        return ""
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, datetime.datetime):
        return str(value).removesuffix(" 00:00:00")
    if not isinstance(value, int | float):
        return str(value)
    if fixed := _FIXED_POINT.fullmatch(cell.number_format.partition(";")[0]):
        before, digits, decimals, after = (re.sub(r'["\\]', "", part) for part in fixed.groups(""))
        width = (value < 0) + len(digits) + bool(decimals) + len(decimals)
        return f"{before}{value:0{width}.{len(decimals)}f}{after}"
    return str(value) if isinstance(value, int) else f"{value:.15g}"
