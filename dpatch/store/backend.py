"""What a disk and a bucket have in common."""

from typing import NamedTuple


class Version(NamedTuple):
    """A file as it was read."""

    data: bytes | None  # None if there was no such file
    etag: str = ""
