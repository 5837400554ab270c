"""Finding the images under a folder: on a disk, in a remote store or in an archive."""

import os
import stat
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from dpatch.errors import InputError, UnreadableImage
from dpatch.images import locations
from dpatch.images.archives import open_archive
from dpatch.images.files import read_bytes
from dpatch.images.signatures import HEAD_BYTES, image_format, named_as_image

_LITTER = {
    "__macosx",
    "@eadir",
    "$recycle.bin",
    "system volume information",
    "lost+found",
    "thumbs.db",
    "dicomdir",
}
_ZARR_MARKERS = {"zarr.json", ".zgroup", ".zarray"}
_REMOTE_SAMPLE = 16


class Found(NamedTuple):
    name: str  # below the folder that was searched, with "/"
    path: str
    stamp: str


def find_images(folder: str) -> list[Found]:
    """Every image under a resolved `folder`, sorted by name."""
    return sorted(_find_listed(folder) if locations.is_url(folder) else _walk(folder))


def holds_image(path: str) -> bool:
    try:
        return image_format(read_bytes(path, HEAD_BYTES)) is not None
    except UnreadableImage:
        return False


def _is_litter(name: str) -> bool:
    return name.startswith(".") or name.lower() in _LITTER or name.endswith(".zarr")


def _walk(root: str) -> Iterator[Found]:
    pending: list[tuple[str, str, tuple[str, ...]]] = [("", root, ())]
    seen = set()
    while pending:
        prefix, folder, above = pending.pop()
        # Once per class, so that links can neither multiply the work nor hide a second label.
        visit = (prefix.partition("/")[0], folder)
        if visit in seen:
            continue
        seen.add(visit)
        entries = _entries(folder)
        if prefix and any(entry.name in _ZARR_MARKERS for entry in entries):
            continue
        above = (*above, os.path.join(folder, ""))
        for entry in entries:
            if _is_litter(entry.name):
                continue
            path = os.path.realpath(entry.path) if entry.is_symlink() else entry.path
            try:
                status = entry.stat()
            except OSError:  # a broken link, or a file that has just gone
                status = None
            if status and stat.S_ISDIR(status.st_mode):
                if not any(passed.startswith(os.path.join(path, "")) for passed in above):  # else a loop
                    pending.append((f"{prefix}{entry.name}/", path, above))
            elif named_as_image(entry.name) or (
                status and stat.S_ISREG(status.st_mode) and holds_image(path)
            ):
                stamp = locations.local_stamp(status) if status else ""
                yield Found(prefix + entry.name, locations.as_text(path), stamp)


def _entries(folder: str) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            return sorted(entries, key=lambda entry: entry.name)
    except OSError as error:
        raise InputError(
            f"cannot list {folder}: {error.strerror}; make it readable or move it away"
        ) from error


def stamps_under(folder: str) -> dict[str, str]:
    """The stamp of each file below a folder that is remote or in an archive, from one listing."""
    if member := locations.split_member(folder):
        root, stamps = member[0], open_archive(member[1], fresh=True).stamps()
    else:
        system, root = locations.file_system(folder)
        system.invalidate_cache()
        listed = system.find(root, detail=True).items()
        stamps = {name: locations.remote_stamp(info) for name, info in listed if info["type"] != "directory"}
    prefix = root.rstrip("/") + "/" if root else ""
    return {
        name[len(prefix) :]: stamp
        for name, stamp in stamps.items()
        if name.startswith(prefix) and not name.endswith("/")
    }


def _find_listed(folder: str) -> Iterator[Found]:
    stamps = stamps_under(folder)
    stores = {name.rpartition("/")[0] for name in stamps if name.rpartition("/")[2] in _ZARR_MARKERS}
    member = locations.split_member(folder)
    doubtful = defaultdict(list)
    for name, stamp in stamps.items():
        parts = name.split("/")
        if any(map(_is_litter, parts)) or any(
            "/".join(parts[:end]) in stores for end in range(1, len(parts))
        ):
            continue
        path = (
            locations.member_path(f"{member[0]}/{name}".lstrip("/"), member[1])
            if member
            else f"{folder}/{name}"
        )
        if named_as_image(name):
            yield Found(name, path, stamp)
        elif not stamp.startswith("0:"):
            suffix = os.path.splitext(name)[1][1:].lower()
            doubtful[suffix if suffix.isalpha() and len(suffix) <= 8 else ""].append(Found(name, path, stamp))
    for alike in doubtful.values():
        if len(alike) <= _REMOTE_SAMPLE or not locations.is_remote(folder):
            yield from (found for found in alike if holds_image(found.path))
        elif any(holds_image(found.path) for found in sorted(alike)[:: -(len(alike) // -_REMOTE_SAMPLE)]):
            yield from alike  # a request for each would take too long, so a sample speaks for its suffix
