"""How paths are written, and the file system behind a URL.

A path has one of three forms: local (`/data/a.png`), remote (`s3://bucket/a.png`), or a member of
an archive (`zip://a.png::file:///data/all.zip`). They are taken apart here and not by fsspec, which
reads brackets as patterns and every `::` as a chain. The rows of an `.npz` file are its members
(`zip://train/17::file:///data/all.npz`).
"""

import os
import posixpath
import re
import stat
import unicodedata
from collections.abc import Sequence
from typing import Any
from urllib.parse import quote, unquote_to_bytes

_URL = re.compile(r"((?:[a-z][\w+]*::)*)([a-z][\w+]+)://(.*)", re.DOTALL)
_MEMBER = re.compile(r"zip://(.*?)::((?:[a-z][\w+]*::)*[a-z][\w+]+://.*)", re.DOTALL)
_MEMBER_OF_LOCAL = re.compile(r"zip(?:://(.*?))?::(.+)", re.DOTALL)


def is_url(path: str) -> bool:
    return _URL.match(path) is not None


def is_remote(path: str) -> bool:
    """Whether reading `path` may cost a request."""
    member = split_member(path)
    return is_url(member[1] if member else path)


def split_member(path: str) -> tuple[str, str] | None:
    """The member and the archive, if `path` lies in one."""
    match = _MEMBER.match(path) or _MEMBER_OF_LOCAL.match(path)
    return ((match[1] or "").strip("/"), without_file_scheme(match[2])) if match else None


def member_path(member: str, archive: str) -> str:
    return f"zip://{member}::{archive if is_url(archive) else 'file://' + archive}"


def without_file_scheme(path: str) -> str:
    if not path.startswith("file://"):
        return path
    path = path.removeprefix("file://")
    return path if os.path.lexists(path) else os.fsdecode(unquote_to_bytes(path))


def as_text(local: str) -> str:
    """A local path with `/`. One whose bytes are not text becomes a `file://` URL, which is."""
    local = local.replace(os.sep, "/")
    if local.isascii() or not re.search("[\ud800-\udfff]", local):
        return local
    return "file://" + quote(os.fsencode(local))


def resolve(source: str) -> str:
    """The one spelling of what a user typed."""
    if member := split_member(source):
        return member_path(member[0], resolve(member[1]))
    source = without_file_scheme(source)
    if is_url(source):
        return source.rstrip("/")
    return os.path.realpath(os.path.expanduser(source)).replace(os.sep, "/")


def join(folder: str, name: str) -> str:
    """The path of `name`, which may hold `..`, in a folder that is remote or in an archive."""
    if member := split_member(folder):
        return member_path(posixpath.normpath(f"/{member[0]}/{name}").strip("/"), member[1])
    scheme, _, rest = folder.partition("://")
    return f"{scheme}://{posixpath.normpath(f'{rest}/{name}')}"


def below(folder: str, name: str) -> str:
    """The path of a name that a listing of `folder` gave, exactly as it is spelled there."""
    if member := split_member(folder):
        return member_path(f"{member[0]}/{name}".lstrip("/"), member[1])
    return f"{folder}/{name}"


def spellings(name: str) -> list[str]:
    """Windows writes `\\`, macOS parts accents from their letters, and pasting brings no-break spaces."""
    forward = name.replace("\\", "/")
    accents = (unicodedata.normalize("NFC", forward), unicodedata.normalize("NFD", forward))
    return list(dict.fromkeys((forward, name, *accents, forward.replace("\xa0", " "))))


def file_system(url: str) -> tuple[Any, str]:
    """The fsspec file system of a remote path, and the path as that file system writes it."""
    import fsspec

    match = _URL.match(url)
    assert match is not None
    chain, protocol, rest = match.groups()
    system, _ = fsspec.core.url_to_fs(f"{chain}{protocol}://{rest.replace('::', '_')}")
    return system, system._strip_protocol(f"{protocol}://{rest}")


def is_forbidden(status: os.stat_result) -> bool:
    """Whether the mode of a file keeps this user from reading it."""
    if status.st_mode & 0o444 == 0o444:
        return False
    if status.st_uid == os.geteuid():
        return not status.st_mode & stat.S_IRUSR
    in_group = status.st_gid in (os.getegid(), *os.getgroups())
    return not status.st_mode & (stat.S_IRGRP if in_group else stat.S_IROTH)


def local_stamp(status: os.stat_result) -> str:
    """Changes with the content, and when a forbidden file is made readable."""
    return f"{status.st_size}:{status.st_mtime_ns}" + (":forbidden" if is_forbidden(status) else "")


def remote_stamp(info: dict[str, Any]) -> str:
    keys = ("ETag", "etag", "md5Hash", "mtime", "LastModified", "last_modified", "modify", "created")
    version = next((str(info[key]).strip('"') for key in keys if info.get(key)), "")
    return f"{info.get('size')}:{version}"


def relative_names(paths: Sequence[str]) -> list[str]:
    """A distinct name for each path, below the folder that holds them all. None can lead out of a folder."""

    def steps(path: str) -> list[str]:
        member, archive = split_member(path) or ("", path)
        named = f"{archive.partition('?')[0] if is_url(archive) else archive}/{member}".split("/")
        return [re.sub(r'[\\:*?"<>|\x00-\x1f]|^\.\.?$', "_", step) for step in named if step]

    every = list(map(steps, paths))
    shared = len(os.path.commonprefix([own[:-1] for own in every]))
    names, taken = [], set[str]()
    for row, own in enumerate(every):
        name = "/".join(own[shared:])
        while name.casefold() in taken:
            name += f".{row}"
        taken.add(name.casefold())
        names.append(name)
    return names
