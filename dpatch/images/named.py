"""Finding the files that a table names."""

import os
import stat
from collections import defaultdict
from collections.abc import Callable
from functools import cache

from dpatch.images import locations
from dpatch.images.failures import is_missing
from dpatch.images.files import local_status
from dpatch.images.folders import stamps_under

UNLISTABLE = ("http://", "https://")


def locate(names: list[str], folder: str) -> list[tuple[str, str]]:
    """The resolved path and the stamp of each name relative to `folder`. A missing file has no stamp."""
    real_folder = cache(os.path.realpath)
    located = []
    for name in names:
        if locations.is_url(name):
            name = locations.resolve(name)
        elif locations.is_url(folder) and not os.path.isabs(name):
            name = locations.join(folder, name.replace("\\", "/"))
        located.append((name, "") if locations.is_url(name) else _locate_local(folder, name, real_folder))
    listed = _listed([path for path, _ in located if locations.is_url(path) and not path.startswith("file:")])
    return [listed.get(found[0], found) for found in located]


def _locate_local(folder: str, name: str, real_folder: Callable[[str], str]) -> tuple[str, str]:
    spellings = locations.spellings(name)
    for spelling in spellings:
        parent, leaf = os.path.split(os.path.join(folder + "/", spelling))
        path = os.path.join(real_folder(parent), leaf)
        status = local_status(path, follow_links=False)
        if status and stat.S_ISLNK(status.st_mode):
            path = os.path.realpath(path)
            status = local_status(path)
        if status:
            return locations.as_text(path), locations.local_stamp(status)
    return locations.as_text(os.path.realpath(os.path.join(folder + "/", spellings[0]))), ""


def _listed(urls: list[str]) -> dict[str, tuple[str, str]]:
    """Each URL as its store spells it, and its stamp, from one listing per archive or bucket."""
    found = {}
    folders: dict[str, dict[str, str]] = defaultdict(dict)
    buckets: dict[str, list[str]] = defaultdict(list)
    for url in urls:
        if member := locations.split_member(url):
            folders[locations.member_path("", member[1])][member[0]] = url
        elif url.startswith(UNLISTABLE):
            found[url] = url, "unlisted"
        else:
            buckets["/".join(url.split("/")[:3])].append(url)
    for bucket in buckets.values():
        folder = os.path.commonprefix(bucket).rpartition("/")[0]
        folders[folder] = {url[len(folder) + 1 :]: url for url in bucket}
    for folder, wanted in folders.items():
        try:
            folder, stamps = _first_listing(folder)
        except PermissionError:  # a bucket may allow reading and not listing
            stamps = dict.fromkeys(wanted, "unlisted")
        for name, url in wanted.items():
            if spelling := next(filter(stamps.__contains__, locations.spellings(name)), None):
                found[url] = locations.below(folder, spelling), stamps[spelling]
    return found


def _first_listing(folder: str) -> tuple[str, dict[str, str]]:
    """The spelling of `folder` under which there are files, and their stamps."""
    for spelling in locations.spellings(folder):
        try:
            if stamps := stamps_under(spelling):
                return spelling, stamps
        except OSError as error:
            if not is_missing(error, spelling):
                raise
    return folder, {}
