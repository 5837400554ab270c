"""Which column names the images."""

from dpatch.errors import InputError
from dpatch.images.signatures import named_as_image
from dpatch.images.tables.finder import Finder
from dpatch.images.tables.headings import best_named, suggests
from dpatch.images.tables.table import Table


def has_suffixes(cells: list[str]) -> bool:
    return 2 * sum(map(named_as_image, cells)) > len(cells)


def find_path_column(table: Table, finder: Finder) -> int:
    filled = [column for column, cells in enumerate(table.sample) if cells]
    named = best_named("path", table.header)
    suffixed = [column for column in filled if has_suffixes(table.sample[column])]
    if len(named) == 1 and named[0] in suffixed:
        return named[0]
    others = [column for column in filled if not suggests("label", table.header[column])]
    candidates = (
        _naming_files(table, finder, named)
        or (suffixed if len(suffixed) == 1 and not named else _naming_files(table, finder, suffixed))
        or named
        or suffixed
        or _naming_files(table, finder, others)
    )
    if not candidates:
        raise InputError(
            f"{table.name} is neither an image nor a table with a column that names images in "
            f"{finder.tree.root}; give --image-folder, --path-column, or the header path,label"
        )
    if len(candidates) > 1:
        raise InputError(
            f"{table.name}: {table.headings(candidates)} could each name the images; choose with --path-column"
        )
    return candidates[0]


def _naming_files(table: Table, finder: Finder, columns: list[int]) -> list[int]:
    """Those of the columns that name about the most files; of any that name the same files, the first."""
    for search in (False, True):
        found: dict[tuple[str, ...], int] = {}
        for column in columns:
            if table.sample[column]:
                found.setdefault(tuple(finder.matches(table.sample[column], search)), column)
        counts = {column: len(set(files) - {""}) for files, column in found.items()}
        if most := max(counts.values(), default=0):
            return [column for column, count in counts.items() if 2 * count > most]
    return []
