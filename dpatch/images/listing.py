"""From what the user names to a list of images and their labels."""

import errno
import os
import posixpath
import re
import stat
import warnings
from collections import Counter
from collections.abc import Collection

from dpatch.errors import DpatchError, DpatchWarning, InputError, UnreadableImage
from dpatch.images import classes, locations
from dpatch.images.archives import open_archive
from dpatch.images.failures import is_missing, one_line, read_failure
from dpatch.images.files import read_bytes
from dpatch.images.folders import Content, Found, find_files
from dpatch.images.listed import Listing
from dpatch.images.named import locate
from dpatch.images.npz import ImageSets
from dpatch.images.outlined import annotated, is_geojson, list_slide
from dpatch.images.signatures import HEAD_BYTES, image_format, named_as_image, suffix_of
from dpatch.images.slides import is_ome_zarr, may_be_slide
from dpatch.images.tables.options import TableOptions
from dpatch.images.tables.reading import list_table

# What dpatch writes for an image, which may lie beside it.
_OUTPUT = re.compile(
    r"(.+)\.(map\.(png|geojson|ome\.zarr)|tiles\.png|scores\.tiff|overlay\.png|regions\.json)"
)

_WORKBOOKS = (".xlsx", ".xlsm")
_OTHER_SPREADSHEETS = (".xlsb", ".xls", ".ods", ".numbers")
_OTHER_ARCHIVES = (".tar", ".gz", ".tgz", ".bz2", ".xz", ".7z", ".rar")


def list_images(source: str, *, need_labels: bool, options: TableOptions | None = None) -> Listing:
    """List a folder, a table, a zip archive, an `.npz` file or one image, local or at an fsspec URL."""
    source = os.fspath(source)
    if not source:
        raise InputError(
            "the path of the images is empty; give a folder, a CSV file, a zip archive or an image"
        )
    try:
        return _list(source, need_labels, options or TableOptions())
    except UnreadableImage as error:
        raise InputError(f"cannot read {source}: {error}") from error
    except DpatchError:
        raise
    except UnicodeEncodeError as error:
        raise InputError(f"this locale cannot write the name {error.object!a}; set PYTHONUTF8=1") from error
    except Exception as error:
        if is_missing(error, source):
            raise InputError(f"{source} does not exist; check the path") from error
        if locations.is_remote(source) and isinstance(error, ValueError | ImportError):
            raise InputError(f"cannot list {source}: {one_line(error)}; check the path") from error
        if isinstance(error, OSError | MemoryError) or locations.is_remote(source):
            raise read_failure(source, error) from error
        raise  # each remote store has exceptions of its own, but nothing else should fail here


def _list(typed: str, need_labels: bool, options: TableOptions) -> Listing:
    source = locations.resolve(typed)
    if member := locations.split_member(source):
        archive = open_archive(member[1], fresh=True)
        names = archive.stamps()
        name = _as_stored(member[0], names)
        source, is_folder = locations.member_path(name, member[1]), name not in names
        if is_folder and isinstance(archive, ImageSets):
            options.refuse_for(member[1])
            return _list_rows(archive, name, member[1], need_labels)
    else:
        is_folder = _is_folder(source)
    if not member and (_is_zarr_image(source) if is_folder else may_be_slide(source) or is_geojson(source)):
        options.refuse_for(source)
        return list_slide(source, typed, need_labels, options.annotated)
    if not is_folder:
        return _list_file(source, need_labels, options)
    options.refuse_for(source)
    return _list_folder(source, need_labels, options.annotated)


def _list_file(source: str, need_labels: bool, options: TableOptions) -> Listing:
    member = locations.split_member(source)
    name = member[0] if member else source
    if name.lower().endswith(_WORKBOOKS):
        return list_table(source, True, need_labels, options)
    if name.lower().endswith(_OTHER_SPREADSHEETS):
        raise InputError(
            f"{source} is a spreadsheet of another kind than .xlsx; save it as that, or as 'CSV UTF-8'"
        )
    if name.lower().endswith(_OTHER_ARCHIVES) and not named_as_image(name):
        raise InputError(f"{source} is packed in another form than zip; unpack it first")
    head = read_bytes(source, HEAD_BYTES)
    if head.startswith((b"PK\3\4", b"PK\5\6")):
        if member and not named_as_image(name):
            raise InputError(f"{source} is an archive inside an archive; unpack the outer one")
        archive = None if member else open_archive(source, fresh=True)
        if archive and (not isinstance(archive, ImageSets) or archive.parts):  # else it is one array
            return _list(locations.member_path("", source), need_labels, options)
    if image_format(head) or named_as_image(name):
        options.refuse_for(source)
        if need_labels:
            raise InputError(f"{source} is one image, with no label; give a folder per class, or a CSV file")
        ((path, stamp),) = locate([source], "")
        return Listing([path], [""], [stamp])
    return list_table(source, False, need_labels, options)


def _as_stored(name: str, members: Collection[str]) -> str:
    """The archive's spelling of one of its members or folders."""
    for spelling in locations.spellings(name):
        if not name or spelling in members or any(other.startswith(spelling + "/") for other in members):
            return spelling
    raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT))


def _is_folder(source: str) -> bool:
    if not locations.is_url(source):
        return stat.S_ISDIR(os.stat(source).st_mode)
    system, path = locations.file_system(source)
    system.invalidate_cache()
    return system.info(path)["type"] == "directory"


def _is_zarr_image(folder: str) -> bool:
    if not locations.is_url(folder):
        return is_ome_zarr(folder)
    system, path = locations.file_system(folder)
    return any(system.isfile(f"{path}/{name}") for name in ("zarr.json", ".zattrs")) and is_ome_zarr(folder)


def _list_rows(sets: ImageSets, part: str, file: str, need_labels: bool) -> Listing:
    if not sets.parts:
        raise InputError(f"{file} holds no set of images; name its arrays images and labels")
    if not part and len(sets.parts) > 1 and "" not in sets.parts:
        raise InputError(
            f"{file} holds the parts {' and '.join(sets.parts)}; give one of them, "
            f"such as zip://{classes.training_part(list(sets.parts))}::{file}"
        )
    if not part and len(sets.parts) > 1:
        raise InputError(f"{file} holds parts beside its main array of images; save each in a separate file")
    part = part or next(iter(sets.parts))
    rows = {name: stamp for name, stamp in sets.stamps().items() if name.rpartition("/")[0] == part}
    paths = [locations.member_path(name, file) for name in rows]
    return Listing(paths, sets.labels(part, need_labels), list(rows.values()))


def _list_folder(folder: str, need_labels: bool, with_annotations: bool) -> Listing:
    files = [
        found._replace(content=Content.IMAGE) if _is_slide(found) else found for found in find_files(folder)
    ]
    present = {found.name for found in files}
    files = [found for found in files if not ((own := _OUTPUT.fullmatch(found.name)) and own[1] in present)]
    # A MIRAX slide keeps its pixels in a folder of its own name.
    if inner := tuple(found.name[:-5] + "/" for found in files if found.name.lower().endswith(".mrxs")):
        files = [found for found in files if not found.name.startswith(inner)]
    member = locations.split_member(folder)
    if member and not member[0]:
        wrapper, files = _unwrap(files)
        folder = locations.member_path(wrapper, member[1])
    images = [found for found in files if _counts(found)]
    # A model may well lie beside the class folders.
    passed = [f for f in files if not _counts(f) and ("/" in f.name or f.content is not Content.STORE)]
    if not images:
        only = f", only {_tally(passed)}" if passed else ""
        raise InputError(
            f"{folder} holds no images{only}; give a folder of images, a CSV file or a zip archive"
        )
    names = [image.name for image in images]
    tops, parts = list(map(classes.top_folder, names)), classes.find_parts(names)
    outlines = {
        posixpath.splitext(found.name)[0] + ".geojson": found.path
        for found in passed
        if is_geojson(found.name)
    }
    passed = [found for found in passed if not is_geojson(found.name)]
    if (
        (need_labels or with_annotations)
        and outlines
        and not parts
        and (
            listing := annotated(names, [one.path for one in images], [one.stamp for one in images], outlines)
        )
    ):
        if len(set(tops)) > 1:
            message = f"the labels in {folder} come from its annotations; for its folders', list the images in a table"
            warnings.warn(message, DpatchWarning, stacklevel=2)
        return listing
    if need_labels:
        classes.check_classes(folder, names, parts)
    if passed:
        _warn_of(passed, folder, set(tops))
    labels = {top: "" if parts else classes.label_of(top) for top in set(tops)}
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
        list(first),
        [label for _, label in first.values()],
        [image.stamp for image, _ in first.values()],
        held_out=classes.parts_message(folder, parts) if parts else "",
    )


def _is_slide(found: Found) -> bool:
    if found.content is Content.STORE:
        return not locations.split_member(found.path) and is_ome_zarr(found.path)
    return may_be_slide(found.name)


def _counts(found: Found) -> bool:
    """In a class folder, data of an unknown kind are taken for an image, so that their loss is reported."""
    return found.content is Content.IMAGE or (found.content is Content.UNKNOWN and "/" in found.name)


def _unwrap(files: list[Found]) -> tuple[str, list[Found]]:
    """Step into the one folder that zipping a folder of class folders puts around them."""
    names = [found.name for found in files if _counts(found)]
    tops = set(map(classes.top_folder, names))
    if len(tops) != 1 or not any(name.count("/") > 1 for name in names):
        return "", files
    (top,) = tops
    return top, [found._replace(name=found.name.removeprefix(top + "/")) for found in files]


def _warn_of(passed: list[Found], folder: str, classes_found: set[str]) -> None:
    message = f"passed over {_tally(passed)} in {folder}, such as {passed[0].name}"
    if empty := sorted({classes.top_folder(found.name) for found in passed} - classes_found - {""}):
        more = f" and {len(empty) - 3} more" if len(empty) > 3 else ""
        message += f"; there is no image in {', '.join(top + '/' for top in empty[:3])}{more}"
    warnings.warn(message, DpatchWarning, stacklevel=2)


def _tally(passed: list[Found]) -> str:
    """As in "3 files (2 .txt, 1 .xml)"."""
    kinds = Counter(map(_kind, passed))
    counts = [f"{count:,} {kind}" for kind, count in kinds.most_common(4)] + ["..."] * (len(kinds) > 4)
    return f"{len(passed):,} {'file' if len(passed) == 1 else 'files'} ({', '.join(counts)})"


def _kind(found: Found) -> str:
    if found.content is Content.RAW_TWIN:
        return "camera raw beside an image of the same name"
    if found.content is Content.STORE:
        return "Zarr"
    return f".{suffix_of(found.name)}" if suffix_of(found.name) else "without a suffix"
