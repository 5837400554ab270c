"""Paths and labels from a CSV file, as people and spreadsheets write them."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from dpatch.errors import InputError
from dpatch.images.signatures import named_as_image

_DELIMITERS = ",;\t|"
_HEADER_WITHIN = 50  # rows
_OTHER_NAMES = {
    "path": re.compile(
        r"(image|img)?(file)?(path|name)s?(?<!^name)(?<!^names)|(image|img)?files?|images?|img|url"
    ),
    "label": re.compile(r"(label|class|category)(name)?|labels|target"),
}


class Row(NamedTuple):
    line: int
    path: str
    label: str


class _Layout(NamedTuple):
    delimiter: str
    header: list[str]  # empty if the file has none
    start: int  # the line on which the header, or the text before the first row, ends
    columns: int


def read_rows(data: bytes, source: str, need_labels: bool) -> list[Row]:
    """The rows that name an image. `source` is the file's name in messages."""
    text = _text(data, source)
    layout = _find_layout(text, source)
    path_column, label_column = _choose_columns(layout, source)
    if need_labels and label_column is None:
        raise InputError(f"{source} has no label column; add one, under the header path,label")
    rows = []
    for line, cells in _records(text, layout, source):
        if any(cells[layout.columns :]):
            raise InputError(
                f"{source}, line {line}: more than {layout.columns} cells; "
                f"put quotes around a cell that holds {layout.delimiter!r}"
            )
        cells += [""] * (layout.columns - len(cells))
        path, label = cells[path_column], "" if label_column is None else cells[label_column]
        if not path and label:
            raise InputError(
                f"{source}, line {line}: the label {label!r} has no path; add it or delete the row"
            )
        if path and need_labels and not label:
            raise InputError(f"{source}, line {line}: {path!r} has no label; add it or delete the row")
        if path:
            rows.append(Row(line, path, unicodedata.normalize("NFC", label).replace("\xa0", " ")))
    return rows


def _text(data: bytes, source: str) -> str:
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"{source}, line {line}: not UTF-8 text; save the file as 'CSV UTF-8'") from None
    if "\0" in text:
        raise InputError(f"{source} is neither an image nor UTF-8 text; save a label file as 'CSV UTF-8'")
    return text


def _clean(cell: str) -> str:
    """Without the spaces and invisible marks that pasting and joining files leave at the ends."""
    return cell.strip().strip("\ufeff\u200b").strip()


def _records(text: str, layout: _Layout, source: str) -> Iterator[tuple[int, list[str]]]:
    """The cells of each row below the header, with the line on which the row starts."""
    lines = islice(io.StringIO(text, newline=""), layout.start, None)
    reader = csv.reader(lines, delimiter=layout.delimiter, skipinitialspace=True, strict=True)
    line = layout.start + 1
    try:
        for record in reader:
            cells = [_clean(cell) for cell in record]
            if cells != layout.header:  # joined files repeat it
                yield line, cells
            line = layout.start + reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{source}, line {line}: {error}; check the quotes in that row") from None


def _find_layout(text: str, source: str) -> _Layout:
    """Try each delimiter on the first rows, and take the one that shows the fullest header."""
    headed, bare = [], []
    for delimiter in _DELIMITERS:
        reader = csv.reader(
            io.StringIO(text[:100_000], newline=""), delimiter=delimiter, skipinitialspace=True
        )
        above = widest = 0
        for record in islice(reader, _HEADER_WITHIN):
            cells = [_clean(cell) for cell in record]
            if _columns_named("path", cells):
                headed.append(_Layout(delimiter, cells, reader.line_num, len(cells)))
            elif any(map(named_as_image, cells)):
                filled = max(column for column, cell in enumerate(cells) if cell) + 1
                if named_as_image(cells[0]) and widest < filled <= 2:  # only a title may stand above
                    bare.append(_Layout(delimiter, [], above, filled))
                break
            above, widest = reader.line_num, max(widest, sum(map(bool, cells)))
    if headed:
        return max(
            headed,
            key=lambda found: (bool(_columns_named("label", found.header)), found.columns, found.start),
        )
    if bare:
        return min(bare, key=lambda found: (found.start, -found.columns))
    raise InputError(
        f"{source} is neither an image nor a CSV file with a path column; give it the header path,label"
    )


def _columns_named(role: str, header: list[str]) -> list[int]:
    names = [re.sub(r"[\W_]", "", cell.casefold()) for cell in header]
    exact = [column for column, name in enumerate(names) if name == role]
    return exact or [column for column, name in enumerate(names) if _OTHER_NAMES[role].fullmatch(name)]


def _choose_columns(layout: _Layout, source: str) -> tuple[int, int | None]:
    if not layout.header:
        return 0, 1 if layout.columns == 2 else None
    paths, labels = _columns_named("path", layout.header), _columns_named("label", layout.header)
    for role, columns in (("path", paths), ("label", labels)):
        if len(columns) > 1:
            names = " and ".join(repr(layout.header[column]) for column in columns)
            raise InputError(
                f"{source}, line {layout.start}: {names} could each be the {role}; name just one {role!r}"
            )
    return paths[0], labels[0] if labels else None
