"""Finding the images under a folder: on a disk, in a remote store or in an archive."""

import enum
import os
import stat
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from dpatch.errors import InputError, UnreadableImage
from dpatch.images import locations
from dpatch.images.archives import open_archive
from dpatch.images.failures import read_failure
from dpatch.images.files import local_status, read_bytes
from dpatch.images.signatures import (
    HEAD_BYTES,
    image_format,
    named_as_image,
    named_as_other,
    named_as_raw,
    plainly_no_image,
    suffix_of,
)

_LITTER = {
    "__macosx",
    "@eadir",
    "$recycle.bin",
    "system volume information",
    "lost+found",
    "thumbs.db",
    "desktop.ini",
    "dicomdir",
}
_ZARR_MARKERS = {"zarr.json", ".zgroup", ".zarray"}
_OBJECT_STORES = {"s3", "gs", "gcs", "abfs", "az"}
_REMOTE_SAMPLE = 16


class Content(enum.Enum):
    IMAGE = enum.auto()  # in any known format, readable or not
    UNKNOWN = enum.auto()  # binary data, which may be an image
    OTHER = enum.auto()  # plainly no image
    STORE = enum.auto()  # a Zarr folder
    RAW_TWIN = enum.auto()  # a camera's raw file, beside the image made from it


class Found(NamedTuple):
    name: str  # below the folder that was searched, with "/"
    path: str
    stamp: str
    content: Content


def find_files(folder: str) -> list[Found]:
    """Every file under a resolved `folder` but the litter of operating systems, sorted by name."""
    files = sorted(_find_listed(folder) if locations.is_url(folder) else _walk(folder), key=lambda f: f.name)
    raw = {found.name for found in files if named_as_raw(found.name)}
    developed = {_stem(found) for found in files if found.content is Content.IMAGE and found.name not in raw}
    return [
        found._replace(content=Content.RAW_TWIN) if found.name in raw and _stem(found) in developed else found
        for found in files
    ]


def _stem(found: Found) -> str:
    return found.name.rpartition(".")[0]


def _content(name: str, path: str) -> Content:
    if named_as_image(name):
        return Content.IMAGE
    try:
        head = read_bytes(path, HEAD_BYTES)
    except UnreadableImage:  # decoding will say why
        return Content.OTHER if named_as_other(name) else Content.UNKNOWN
    if image_format(head):
        return Content.IMAGE
    return Content.OTHER if plainly_no_image(head, name) else Content.UNKNOWN


def is_litter(name: str) -> bool:
    return name.startswith(".") or name.lower() in _LITTER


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
        entries = [] if prefix.endswith(".zarr/") else _entries(folder)
        if prefix.endswith(".zarr/") or (prefix and any(entry.name in _ZARR_MARKERS for entry in entries)):
            yield Found(prefix[:-1], folder, "", Content.STORE)
            continue
        above = (*above, os.path.join(folder, ""))
        for entry in entries:
            if is_litter(entry.name):
                continue
            path = os.path.realpath(entry.path) if entry.is_symlink() else entry.path
            status = local_status(path)  # None for a broken link, or a file that has just gone
            if status and stat.S_ISDIR(status.st_mode):
                if not any(passed.startswith(os.path.join(path, "")) for passed in above):  # else a loop
                    pending.append((f"{prefix}{entry.name}/", path, above))
                continue
            is_file = status and stat.S_ISREG(status.st_mode)
            content = _content(entry.name, path) if is_file or named_as_image(entry.name) else Content.OTHER
            stamp = locations.local_stamp(status) if status else ""
            yield Found(prefix + entry.name, locations.as_text(path), stamp, content)


def _entries(folder: str) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            return sorted(entries, key=lambda entry: entry.name)
    except PermissionError as error:
        raise InputError(
            f"cannot list {folder}: {error.strerror}; make it readable or move it away"
        ) from error
    except OSError as error:
        raise read_failure(folder, error) from error


def stamps_under(folder: str) -> dict[str, str]:
    """The stamp of each file below a folder that is remote or in an archive, from one listing."""
    if member := locations.split_member(folder):
        root, stamps = member[0], open_archive(member[1], fresh=True).stamps()
    else:
        system, root = locations.file_system(folder)
        system.invalidate_cache()
        stamps = {info["name"]: locations.remote_stamp(info) for info in _remote_files(system, root)}
    prefix = root.rstrip("/") + "/" if root else ""
    return {
        name[len(prefix) :]: stamp
        for name, stamp in stamps.items()
        if name.startswith(prefix) and not name.endswith("/")
    }


def _remote_files(system: Any, root: str) -> Iterator[dict[str, Any]]:
    """Object stores list a tree at once. For the rest, fsspec's `find` omits a folder that fails to list."""
    protocols = {system.protocol} if isinstance(system.protocol, str) else set(system.protocol)
    if protocols & _OBJECT_STORES:
        yield from (info for info in system.find(root, detail=True).values() if info["type"] != "directory")
        return
    for info in system.ls(root, detail=True):
        if info["type"] != "directory":
            yield info
        elif info["name"].rstrip("/").startswith(root.rstrip("/") + "/"):
            yield from _remote_files(system, info["name"])


def _find_listed(folder: str) -> Iterator[Found]:
    stamps = stamps_under(folder)
    marked = {name.rpartition("/")[0] for name in stamps if name.rpartition("/")[2] in _ZARR_MARKERS}
    stores = set()
    doubtful = defaultdict(list)
    for name, stamp in stamps.items():
        parts = name.split("/")
        if any(map(is_litter, parts)):
            continue
        found = Found(name, locations.below(folder, name), stamp, Content.IMAGE)
        above = ("/".join(parts[:end]) for end in range(1, len(parts)))
        if store := next((path for path in above if path in marked or path.endswith(".zarr")), None):
            stores.add(store)
        elif named_as_image(name):
            yield found
        elif stamp.startswith("0:"):
            yield found._replace(content=Content.OTHER)
        else:
            suffix = suffix_of(name)
            doubtful[suffix if suffix.isalpha() else ""].append(found)
    yield from (Found(store, locations.below(folder, store), "", Content.STORE) for store in stores)
    for alike in doubtful.values():
        if len(alike) <= _REMOTE_SAMPLE or not locations.is_remote(folder):
            yield from (found._replace(content=_content(found.name, found.path)) for found in alike)
            continue
        # A request for each would take too long, so a sample speaks for its suffix.
        sample = sorted(alike)[:: -(len(alike) // -_REMOTE_SAMPLE)]
        content = min((_content(found.name, found.path) for found in sample), key=lambda kind: kind.value)
        yield from (found._replace(content=content) for found in alike)
