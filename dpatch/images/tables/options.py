"""What the user says about a table."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from dpatch.errors import InputError
from dpatch.images.tables.cells import bare
from dpatch.settings import STAGE, checked

_COLUMNS = ("path_column", "label_column", "group_column")


@dataclass(frozen=True)
class TableOptions:
    """The settings of the stage "table". The `preferred` columns count only where a table has them."""

    path_column: str | None = None
    label_column: str | None = None
    group_column: str | None = None
    image_folder: str | None = None
    where: tuple[str, ...] = ()
    encoding: str | None = None
    label_spellings: str = "refuse"
    preferred: Mapping[str, str] = field(default_factory=dict)
    tile: int | None = None  # with a side, a table's boxes are regions in any case, and with 0 in none
    annotated: bool = False  # whether annotations count even where no labels are needed

    @staticmethod
    def of(options: Mapping[str, Any], preferred: Mapping[str, Any] | None = None) -> "TableOptions":
        given = {name: value for name, value in checked(options).items() if STAGE[name] == "table"}
        columns = checked({name: (preferred or {}).get(name) for name in _COLUMNS})
        return TableOptions(
            **given, preferred=columns, tile=checked({"tile": options.get("tile")}).get("tile")
        )

    @property
    def ungrouped(self) -> bool:
        return (self.group_column or self.preferred.get("group_column", "")).lower() == "none"

    @property
    def headings(self) -> set[str]:
        """The words that these settings name as columns, by which the header can be told."""
        names = [getattr(self, name) or self.preferred.get(name, "") for name in _COLUMNS]
        names += [condition.partition("=")[0] for condition in self.where]
        return {bare(name) for name in names if not name.isdecimal()} - {"", "none"}

    def refuse_for(self, source: str) -> None:
        """For a `source` that is no table, on which these settings would have no effect."""
        for name in (*_COLUMNS, "image_folder", "where", "encoding"):
            if getattr(self, name) and not (name == "group_column" and self.ungrouped):
                flag = "--" + name.replace("_", "-")
                raise InputError(f"{flag} is for a label table, and {source} is none; leave it out")
