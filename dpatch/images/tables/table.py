"""The rows of a CSV file or a sheet, of which only the columns that are needed are kept."""

from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import islice
from typing import NamedTuple

from dpatch.errors import InputError
from dpatch.images.tables.cells import bare, canonical, listed
from dpatch.images.tables.layout import Layout, Record

_SAMPLE_ROWS = 200
_MOST_SHARED = 2**16  # distinct cells of a column that are stored once, however often they occur


class Columns(NamedTuple):
    lines: Sequence[int]
    cells: dict[int, list[str]]  # by column


@dataclass(frozen=True)
class Table:
    name: str  # in messages
    records: Callable[[], Iterable[Record]]
    layout: Layout
    where: tuple[str, ...]
    surplus_advice: str  # for a row with more cells than the header

    @cached_property
    def header(self) -> list[str]:
        """A column without a heading has its number."""
        return self.layout.header or [str(column + 1) for column in range(self.layout.width)]

    def error(self, line: int, message: str) -> InputError:
        return InputError(f"{self.name}, line {line}: {message}")

    def headings(self, columns: Iterable[int]) -> str:
        return listed([self.header[column] or str(column + 1) for column in columns])

    def find(self, name: str) -> int | None:
        """The column with this heading, however it is spelled, or else with this number."""
        for form in (str, bare):
            columns = [column for column, cell in enumerate(self.header) if form(cell) == form(name) != ""]
            if len(columns) > 1:
                numbers = " or ".join(str(column + 1) for column in columns)
                raise InputError(f"{self.name} has several columns {name!r}; give the number, {numbers}")
            if columns:
                return columns[0]
        return int(name) - 1 if name.isdecimal() and 0 < int(name) <= len(self.header) else None

    def column(self, name: str, option: str) -> int:
        if (column := self.find(name)) is None:
            raise InputError(
                f"{self.name} has no column {name!r}, only {self.headings(range(len(self.header)))}; "
                f"give one of those to {option}"
            )
        return column

    @cached_property
    def conditions(self) -> dict[int, set[str]]:
        """For each column of `where`, the values of which a row must have one."""
        conditions = defaultdict(set)
        for condition in self.where:
            name, _, value = condition.partition("=")
            conditions[self.column(name.strip(), "--where")].add(canonical(value))
        return dict(conditions)

    @cached_property
    def sample(self) -> list[list[str]]:
        """The first cells of each column that are not empty."""
        rows = [cells for _, cells in islice(self._chosen_rows(), _SAMPLE_ROWS)]
        if not rows:
            raise InputError(f"{self.name} names no images; add a row of path,label for each")
        return [list(filter(None, cells)) for cells in zip(*rows, strict=True)]

    def read(self, columns: Iterable[int]) -> Columns:
        found = Columns(lines := array("q"), {column: [] for column in columns})
        shared = lru_cache(_MOST_SHARED)(str)
        for line, cells in self._chosen_rows():
            lines.append(line)
            for column, kept in found.cells.items():
                kept.append(shared(cells[column]))
        return found

    def _rows(self) -> Iterator[Record]:
        header, start, width = self.layout[:3]
        for line, cells in self.records():
            if line < start or cells == header or not any(cells):  # joined files repeat the header
                continue
            if len(cells) != width:
                if any(cells[width:]):
                    raise self.error(line, f"more than {width} cells; {self.surplus_advice}")
                cells = cells[:width] + [""] * (width - len(cells))
            yield line, cells

    def _chosen_rows(self) -> Iterator[Record]:
        compared, count = lru_cache(_MOST_SHARED)(canonical), 0
        seen: dict[int, set[str]] = {column: set() for column in self.conditions}
        for line, cells in self._rows():
            is_chosen = True
            for column, values in self.conditions.items():
                seen[column].add(value := compared(cells[column]))
                is_chosen &= value in values
            if is_chosen:
                count += 1
                yield line, cells
        for column, values in self.conditions.items():
            if seen[column] and (absent := sorted(values - seen[column])):
                raise InputError(
                    f"{self.name} has no row with {absent[0]!r} in {self.headings([column])}, "
                    f"only {listed(sorted(seen[column]))}; give one of those to --where"
                )
        if self.conditions and not count:
            raise InputError(f"no row of {self.name} has {' and '.join(self.where)}; leave a --where out")
