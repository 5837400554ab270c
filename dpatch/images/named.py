"""Finding the files that a CSV file names."""

import os
import posixpath
import stat
import unicodedata
from collections import defaultdict
from collections.abc import Callable
from functools import cache

from dpatch.images import locations
from dpatch.images.folders import stamps_under

_UNLISTABLE = ("http://", "https://")


def locate(names: list[str], table: str) -> list[tuple[str, str]]:
    """The resolved path and the stamp of each name in the file `table`. A missing file has no stamp."""
    member = locations.split_member(table)
    folder = (
        locations.member_path(posixpath.dirname(member[0]), member[1]) if member else table.rpartition("/")[0]
    )
    real_folder = cache(os.path.realpath)
    located = []
    for name in names:
        if locations.is_url(name):
            name = locations.resolve(name)
        elif locations.is_url(table) and not os.path.isabs(name):
            name = locations.join(folder, name.replace("\\", "/"))
        located.append((name, "") if locations.is_url(name) else _locate_local(folder, name, real_folder))
    stamps = _listed_stamps(
        [path for path, _ in located if locations.is_url(path) and not path.startswith("file:")]
    )
    return [(path, stamps.get(path, stamp)) for path, stamp in located]


def _locate_local(folder: str, name: str, real_folder: Callable[[str], str]) -> tuple[str, str]:
    """Windows writes `\\`, macOS parts accents from their letters, and pasting brings no-break spaces."""
    forward = name.replace("\\", "/")
    accents = (unicodedata.normalize("NFC", forward), unicodedata.normalize("NFD", forward))
    for spelling in dict.fromkeys((forward, name, *accents, forward.replace("\xa0", " "))):
        parent, leaf = os.path.split(os.path.join(folder + "/", spelling))
        path = os.path.join(real_folder(parent), leaf)
        try:
            status = os.lstat(path)
            if stat.S_ISLNK(status.st_mode):
                path = os.path.realpath(path)
                status = os.stat(path)
        except OSError:
            continue
        return locations.as_text(path), locations.local_stamp(status)
    return locations.as_text(os.path.realpath(os.path.join(folder + "/", forward))), ""


def _listed_stamps(urls: list[str]) -> dict[str, str]:
    """Stamps from one listing per archive or bucket, of the deepest folder that holds its files."""
    stamps = {}
    archives: dict[str, dict[str, str]] = defaultdict(dict)
    buckets: dict[str, list[str]] = defaultdict(list)
    for url in urls:
        if member := locations.split_member(url):
            archives[locations.member_path("", member[1])][member[0]] = url
        elif url.startswith(_UNLISTABLE):
            stamps[url] = "unlisted"
        else:
            buckets["/".join(url.split("/")[:3])].append(url)
    for bucket in buckets.values():
        folder = os.path.commonprefix(bucket).rpartition("/")[0]
        archives[folder] = {url[len(folder) + 1 :]: url for url in bucket}
    for folder, wanted in archives.items():
        try:
            listed = stamps_under(folder)
        except FileNotFoundError:
            continue
        except PermissionError:  # a bucket may allow reading and not listing
            listed = dict.fromkeys(wanted, "unlisted")
        stamps.update({url: listed[name] for name, url in wanted.items() if name in listed})
    return stamps
