"""The columns of a table that give a box in each row's image."""

import math
from typing import NamedTuple

import numpy as np

from dpatch.images.tables.cells import bare
from dpatch.images.tables.table import Columns, Table

_CORNER = (("x", "left", "xmin", "x1"), ("y", "top", "ymin", "y1"))
_SIDES = (("width", "w"), ("height", "h"))
_FAR_CORNER = (("xmax", "x2", "right"), ("ymax", "y2", "bottom"))


class Box(NamedTuple):
    box: tuple[int, int, int, int]  # x, y, width, height

    def coverage(self, boxes: np.ndarray) -> np.ndarray:
        """As an annotation's. Its tiles are laid within it, so each counts."""
        return np.ones(len(boxes))


def box_columns(table: Table) -> list[int]:
    """The far corner comes before width and height, which beside it are usually the image's."""
    headings = list(map(bare, table.header))
    for last in (_FAR_CORNER, _SIDES):
        found = [
            next((headings.index(name) for name in names if name in headings), -1) for names in _CORNER + last
        ]
        if min(found) >= 0:
            return found
    return []


def boxes_in(table: Table, found: Columns, columns: list[int]) -> list[Box | None]:
    """None for a row whose four cells are empty, which stands for all of its image."""
    by_corner, boxes = bare(table.header[columns[2]]) in _FAR_CORNER[0], list[Box | None]()
    for line, *cells in zip(found.lines, *(found.cells[column] for column in columns), strict=True):
        try:
            x, y, width, height = (float(cell.replace(",", ".")) for cell in cells)
        except ValueError:
            x = y = width = height = math.nan
        width, height = (width - x, height - y) if by_corner else (width, height)
        if any(cells) and not (
            min(width, height) >= 2 and all(abs(value) < 2**31 for value in (x, y, width, height))
        ):
            raise table.error(line, f"{', '.join(cells)} is no box; give {table.headings(columns)} in pixels")
        boxes.append(Box((round(x), round(y), round(width), round(height))) if any(cells) else None)
    return boxes
