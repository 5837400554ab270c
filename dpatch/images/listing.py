"""From what the user names to a list of images and their labels."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from dpatch.errors import DpatchError, InputError, UnreadableImage
from dpatch.images import locations
from dpatch.images.archives import open_archive
from dpatch.images.files import read_bytes
from dpatch.images.folders import Found, find_images
from dpatch.images.label_file import Row, read_rows
from dpatch.images.named import locate
from dpatch.images.signatures import HEAD_BYTES, image_format, named_as_image

_SPLIT = re.compile(r"train(?:ing)?|test(?:ing)?|val(?:id(?:ation)?)?|eval|dev")
_SPREADSHEETS = (".xlsx", ".xlsm", ".xls", ".ods", ".numbers")
_OTHER_ARCHIVES = (".tar", ".gz", ".tgz", ".bz2", ".xz", ".7z", ".rar")


@dataclass(frozen=True)
class Listing:
    """Resolved paths, their labels ('' for none) and stamps of size and version ('' if missing)."""

    paths: list[str]
    labels: list[str]
    stamps: list[str]


def list_images(source: str, *, need_labels: bool) -> Listing:
    """List a folder, a CSV file, a zip archive or one image, local or at an fsspec URL."""
    source = os.fspath(source)
    if not source:
        raise InputError(
            "the path of the images is empty; give a folder, a CSV file, a zip archive or an image"
        )
    try:
        return _list(locations.resolve(source), need_labels)
    except UnreadableImage as error:
        raise InputError(f"cannot read {source}: {error}") from error
    except DpatchError:
        raise
    except UnicodeEncodeError as error:
        raise InputError(f"this locale cannot write the name {error.object!a}; set PYTHONUTF8=1") from error
    except FileNotFoundError as error:
        raise InputError(f"{source} does not exist; check the path") from error
    except Exception as error:
        if not (isinstance(error, OSError | ImportError) or locations.is_remote(source)):
            raise  # each remote store has exceptions of its own, but nothing else should fail here
        cause = " ".join(str(error).split()).rstrip(".") or type(error).__name__
        raise InputError(f"cannot list {source}: {cause}; check the path and your access to it") from error


def _list(source: str, need_labels: bool) -> Listing:
    if _is_folder(source):
        return _list_folder(source, need_labels)
    if source.lower().endswith(_SPREADSHEETS):
        raise InputError(f"{source} is a spreadsheet; save it as 'CSV UTF-8'")
    if source.lower().endswith(_OTHER_ARCHIVES):
        raise InputError(f"{source} is packed in another form than zip; unpack it first")
    if source.lower().endswith((".npy", ".npz")):
        raise InputError(f"{source} holds arrays; load it with NumPy and pass them to the Python interface")
    head = read_bytes(source, HEAD_BYTES)
    if head.startswith((b"PK\3\4", b"PK\5\6")):
        if locations.split_member(source):
            raise InputError(f"{source} is an archive inside an archive; unpack the outer one")
        return _list_folder(locations.member_path("", source), need_labels)
    if image_format(head) or named_as_image(source):
        if need_labels:
            raise InputError(f"{source} is one image, with no label; give a folder per class, or a CSV file")
        ((path, stamp),) = locate([source], source)
        return Listing([path], [""], [stamp])
    return _list_table(source, need_labels)


def _is_folder(source: str) -> bool:
    if member := locations.split_member(source):
        name, names = member[0], open_archive(member[1], fresh=True).stamps()
        if name and name not in names and not any(other.startswith(name + "/") for other in names):
            raise FileNotFoundError(source)
        return name not in names
    if not locations.is_url(source):
        os.stat(source)
        return os.path.isdir(source)
    system, path = locations.file_system(source)
    system.invalidate_cache()
    return system.info(path)["type"] == "directory"


def _list_table(source: str, need_labels: bool) -> Listing:
    rows = read_rows(read_bytes(source), source, need_labels)
    if not rows:
        raise InputError(f"{source} names no images; add a row of path,label for each")
    first: dict[str, tuple[Row, str]] = {}
    for row, (path, stamp) in zip(rows, locate([row.path for row in rows], source), strict=True):
        if path not in first or not first[path][0].label:
            first[path] = row, stamp
        earlier = first[path][0]
        if row.label and row.label != earlier.label:
            raise InputError(
                f"{source}, line {row.line}: {row.path!r} is labelled {row.label!r}, "
                f"but {earlier.label!r} on line {earlier.line}; keep one"
            )
    return Listing(
        list(first), [row.label for row, _ in first.values()], [stamp for _, stamp in first.values()]
    )


def _list_folder(folder: str, need_labels: bool) -> Listing:
    images = find_images(folder)
    if not images:
        raise InputError(f"{folder} holds no images; give a folder of images, a CSV file or a zip archive")
    member = locations.split_member(folder)
    if member and not member[0]:
        wrapper, images = _unwrap(images)
        folder = locations.member_path(wrapper, member[1])
    tops = [image.name.partition("/")[0] if "/" in image.name else "" for image in images]
    splits = _splits(set(tops))
    if need_labels:
        _check_classes(folder, images, tops, splits)
    labels = {top: "" if splits else _label(top) for top in set(tops)}
    first: dict[str, tuple[Found, str]] = {}
    for image, top in zip(images, tops, strict=True):  # links may lead to one file twice
        earlier, label = first.setdefault(image.path, (image, labels[top]))
        if label != labels[top]:
            if need_labels:
                raise InputError(
                    f"{earlier.name} and {image.name} in {folder} are one file in two classes; keep one"
                )
            first[image.path] = earlier, ""
    return Listing(
        list(first), [label for _, label in first.values()], [image.stamp for image, _ in first.values()]
    )


def _label(folder_name: str) -> str:
    return unicodedata.normalize("NFC", os.fsencode(folder_name).decode(errors="backslashreplace"))


def _unwrap(images: list[Found]) -> tuple[str, list[Found]]:
    """Step into the one folder that zipping a folder of class folders puts around them."""
    top = images[0].name.partition("/")[0]
    if all(image.name.startswith(top + "/") for image in images) and any(
        image.name.count("/") > 1 for image in images
    ):
        return top, [image._replace(name=image.name[len(top) + 1 :]) for image in images]
    return "", images


def _splits(names: Iterable[str]) -> list[str]:
    """Names that differ only in a word such as train or test. A lone `train` may be a class."""
    alike = defaultdict(list)
    for name in sorted(names):
        for word in _SPLIT.finditer(name.lower()):
            alike[name.lower()[: word.start()], name.lower()[word.end() :]].append(name)
    return next((group for group in alike.values() if len(group) > 1), [])


def _check_classes(folder: str, images: list[Found], tops: list[str], splits: list[str]) -> None:
    if splits:
        part = next((name for name in splits if "train" in name.lower()), splits[0])
        example = locations.join(folder, part) if locations.is_url(folder) else f"{folder}/{part}"
        raise InputError(
            f"{folder} holds {' and '.join(name + '/' for name in splits)}, which are parts of a data set "
            f"and not classes; give one of them, such as {example}"
        )
    loose = [image.name for image, top in zip(images, tops, strict=True) if not top]
    if len(loose) == len(images):
        raise InputError(
            f"{folder} has no class folders; give each class a subfolder, or use a CSV of path,label"
        )
    if loose:
        more = f" and {len(loose) - 1} more" if len(loose) > 1 else ""
        raise InputError(
            f"{folder} holds {loose[0]}{more} beside the class folders; move each into a class, or away"
        )
