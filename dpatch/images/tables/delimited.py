"""CSV files, as people and spreadsheets write them."""

import csv
import re
from collections.abc import Iterator
from functools import partial

from dpatch.errors import InputError
from dpatch.images.tables.cells import clean
from dpatch.images.tables.layout import Record, find_layout
from dpatch.images.tables.options import TableOptions
from dpatch.images.tables.table import Table

_DELIMITERS = ",;\t|"
_LINE = re.compile(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")
_HEAD = 100_000  # characters, fewer than the csv module allows in a cell


def open_csv(data: bytes, name: str, options: TableOptions) -> Table:
    text = _text(data, name, options.encoding)
    layouts = {
        delimiter: find_layout(_records(text[:_HEAD], name, delimiter, strict=False), options.headings)
        for delimiter in _DELIMITERS + " "
    }
    delimiter = max(_DELIMITERS, key=lambda delimiter: layouts[delimiter].evidence)
    best = layouts[delimiter]
    # Paths and labels hold spaces too, so these part the cells only if nothing else makes a table.
    is_table = best.names_images or best.known_headings
    if not is_table and layouts[" "].evidence[:2] > best.evidence[:2]:
        delimiter = " "
    advice = f"put quotes around a cell that holds {delimiter!r}"
    return Table(name, partial(_records, text, name, delimiter), layouts[delimiter], options.where, advice)


def _text(data: bytes, name: str, encoding: str | None) -> str:
    advice = "give its --encoding, such as cp1252 or utf-16, or save it as 'CSV UTF-8'"
    try:
        text = data.decode(encoding or "utf-8")
    except UnicodeError as error:
        line = data.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise InputError(f"{name}, line {line}: not {encoding or 'UTF-8'} text; {advice}") from None
    if "\0" in text:
        raise InputError(f"{name} is neither an image nor {encoding or 'UTF-8'} text; for a table, {advice}")
    return text.removeprefix("\ufeff")


def _records(text: str, name: str, delimiter: str, strict: bool = True) -> Iterator[Record]:
    lines = (match[0] for match in _LINE.finditer(text))
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)
    line = 1
    try:
        for record in reader:
            yield line, list(map(clean, record))
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{name}, line {line}: {error}; check the quotes in that row") from None
