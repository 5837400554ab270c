"""What a folder, an archive or a table says about its images."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Listing:
    """Resolved paths, their labels ('' for none) and stamps of size and version ('' if missing)."""

    paths: list[str]
    labels: list[str]
    stamps: list[str]
    groups: list[str] | None = None
    group_origin: str = ""
    held_out: str = ""  # a message, if some images are not for training
    regions: list[Any] | None = None  # the `Box` or `Annotation` of each row, whose paths may then repeat
