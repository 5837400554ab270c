"""Listing slides with the annotations that lie beside them."""

import os
import posixpath
from collections.abc import Mapping, Sequence

import fsspec

from dpatch.errors import InputError
from dpatch.images import locations
from dpatch.images.annotations import read_annotations
from dpatch.images.listed import Listing
from dpatch.images.named import locate
from dpatch.images.signatures import named_as_image
from dpatch.images.slides import may_be_slide


def is_geojson(path: str) -> bool:
    return path.lower().endswith(".geojson")


def annotated(
    names: Sequence[str], paths: Sequence[str], stamps: Sequence[str], files: Mapping[str, str]
) -> Listing | None:
    """A row for each annotation, if any of the images has them beside it, as NAME.geojson or NAME.SUFFIX.geojson.

    Images and `files` are paired by their names, which may be those of links to other paths.
    """
    own = [next((files[one] for one in _annotation_names(name) if one in files), None) for name in names]
    if not any(own):
        return None
    if None in own:
        path = names[own.index(None)]
        raise InputError(
            f"{path} has no annotations, though others do; add {_annotation_names(path)[-1]}, or move it away"
        )
    rows = [
        (path, one.label, stamp, one)
        for path, stamp, file in zip(paths, stamps, own, strict=True)
        for one in read_annotations(file or "")
    ]
    if not rows:
        raise InputError(f"{own[0]} holds no annotation that has a class; give them classes in QuPath")
    every, labels, stamped, regions = map(list, zip(*rows, strict=True))
    return Listing(every, labels, stamped, regions=regions)


def _annotation_names(path: str) -> list[str]:
    stem = posixpath.splitext(path)[0]
    return [f"{name}.geojson" for name in dict.fromkeys([path, stem, stem.removesuffix(".ome")])]


def list_slide(source: str, typed: str, need_labels: bool, with_annotations: bool) -> Listing:
    """One slide, or its annotations. If what was `typed` is a link with a partner beside it, that counts."""
    if os.path.islink(link := os.path.abspath(os.path.expanduser(typed))) and (
        is_geojson(link) or any(map(os.path.isfile, _annotation_names(link)))
    ):
        source = link
    system, folder = fsspec.url_to_fs(source)[0], posixpath.dirname(source)
    if is_geojson(source):
        names = (posixpath.basename(name.rstrip("/")) for name in system.ls(folder, detail=False))
        beside = (
            locations.below(folder, name) for name in names if named_as_image(name) or may_be_slide(name)
        )
        if len(images := [path for path in beside if source in _annotation_names(path)]) != 1:
            raise InputError(
                f"{source} has {len(images) or 'no'} images of its name beside it; put one there"
            )
        source, need_labels = images[0], True
    ((path, stamp),) = locate([source], "")
    files = list(filter(system.isfile, _annotation_names(source))) if need_labels or with_annotations else []
    if listing := annotated([source], [path], [stamp], {file: file for file in files}):
        return listing
    if need_labels:
        raise InputError(
            f"{source} is one image, with no label; give a folder per class, or add {_annotation_names(source)[-1]}"
        )
    return Listing([path], [""], [stamp])
