"""From what a user gives, a path, a list or an array, to a `Source`."""

import os
from collections.abc import Iterable, Mapping, Sequence, Sized
from dataclasses import replace
from typing import Any

import numpy as np

from dpatch import images
from dpatch.data.label_spellings import unified
from dpatch.data.labelled import Headers, as_image_array, as_stack, is_labelled, per_image
from dpatch.data.manifest import read_images_manifest
from dpatch.data.sources import ArraySource, FileSource, Source, StoreSource, check_count
from dpatch.errors import InputError
from dpatch.images import TableOptions, locations
from dpatch.images.slides import is_ome_zarr
from dpatch.runtime.arrays import is_lazy
from dpatch.store import manifest
from dpatch.store.files import Store


def open_source(
    given: Any,
    labels: Any = None,
    *,
    groups: Any = None,
    need_labels: bool = False,
    training: bool = False,
    classes: Sequence[Any] = (),
    options: Mapping[str, Any] | None = None,
    preferred: Mapping[str, Any] | None = None,
    annotated: bool = False,
) -> Source:
    """`given` is a path or URL, an array of images, or a sequence of arrays or of paths.

    `labels` and `groups` take the place of any that come with the images. Of the settings in `options`, those
    of a table count; of those in `preferred`, the columns that this table has. With `training`, rows marked
    for testing are refused, and so are labels spelled nearly like each other or like a model's `classes`.
    Annotations beside a slide are read if it needs labels, or is `annotated`.
    """
    table = TableOptions.of(options or {}, preferred or {})
    table = replace(table, annotated=annotated)
    if groups is not None:
        table = replace(table, group_column="none")
    if isinstance(given, str | os.PathLike):
        source = _at_path(os.fspath(given), need_labels and labels is None, table)
    else:
        table.refuse_for("a list or an array of images")
        source = _in_memory(given)
    if not len(source):
        raise InputError("there are no images; give at least one")
    if labels is not None:
        source.labels = plain_labels(labels, len(source))
    if groups is not None:
        source.groups, source.group_origin = plain_groups(groups, len(source)), "the groups given"
    elif table.ungrouped:
        source.groups, source.group_origin = [""] * len(source), ""
    if training and need_labels and source.held_out:
        raise InputError(source.held_out)
    if source.labels and (training or table.label_spellings == "merge"):
        source.labels = unified(source.labels, classes, table.label_spellings)
    if need_labels:
        if source.labels is None:
            raise InputError("the images have no labels; give one for each")
        if "" in source.labels:
            path = source.paths[source.labels.index("")]
            raise InputError(f"{path} has no label; give each class a subfolder, or use a CSV of path,label")
    return source


def spellings(given: str | os.PathLike[str], options: Mapping[str, Any] | None = None) -> list[list[str]]:
    """For each thing that a path names, the image paths or folders under which a model may know it."""
    text = os.fspath(given)
    names = [locations.as_text(locations.resolve(text)), text]
    try:
        source = open_source(text, options=options)
    except InputError:
        if os.path.isfile(text) and text.lower().endswith((".csv", ".tsv", ".xlsx", ".xlsm")):
            raise
        return [names]
    is_list = source.root is not None and Store(source.root).system.isfile(source.root) and len(source) > 1
    return [[path] for path in source.paths] if is_list else [names + source.paths]


def plain_labels(labels: Any, count: int) -> list[Any]:
    """Text, numbers or booleans, as Python's own types."""
    array = np.asarray(labels, object if isinstance(labels, list | tuple) else None)
    if array.shape not in ((count,), (count, 1)):
        raise InputError(
            f"there are {count} images, but the labels have shape {array.shape}; give one for each"
        )
    values = [label.item() if isinstance(label, np.generic) else label for label in array.ravel().tolist()]
    for row, label in enumerate(values):
        if not isinstance(label, str | int | float) or label != label:
            raise InputError(f"the label of image {row} is {label!r}; give text or a number")
        if isinstance(label, str) != isinstance(values[0], str):
            raise InputError(
                f"the labels mix text and numbers, as in {values[0]!r} and {label!r}; use one kind"
            )
    return values


def plain_groups(groups: Any, count: int) -> list[str]:
    """As text, in which 7 and 7.0 are one group. None, NaN and blanks become ""."""
    import pandas as pd

    array = np.asarray(groups, object)
    if array.shape not in ((count,), (count, 1)):
        raise InputError(
            f"there are {count} images, but the groups have shape {array.shape}; give one for each"
        )

    def text(group: Any) -> str:
        if isinstance(group, bytes):
            return group.decode(errors="backslashreplace").strip()
        is_whole = isinstance(group, float | np.floating) and float(group).is_integer()
        return str(int(group) if is_whole else group).strip()

    array = array.ravel()
    return ["" if missing else text(group) for group, missing in zip(array, pd.isna(array), strict=True)]


def _at_path(path: str, need_labels: bool, table: TableOptions) -> Source:
    if path and "::" not in path and not path.startswith("http"):
        store = Store.at(path)
        if store.system.isfile(store.path(manifest.ROOT)) or (store.is_local and manifest.is_store(store)):
            if not manifest.is_store(store) and is_ome_zarr(store.url):
                return _listed(path, need_labels, table)
            table.refuse_for(path)
            return _from_store(store)
    return _listed(path, need_labels, table)


def _listed(path: str, need_labels: bool, table: TableOptions) -> Source:
    listing = images.list_images(path, need_labels=need_labels, options=table)
    check_count(len(listing.paths))
    return FileSource(
        listing.paths,
        list(listing.labels),
        locations.resolve(path),
        listing.stamps,
        groups=listing.groups,
        group_origin=listing.group_origin,
        held_out=listing.held_out,
        regions=listing.regions,
    )


def _from_store(store: Store) -> Source:
    if not (stored := read_images_manifest(store)):
        raise InputError(f"{store} holds no images; give a folder, a CSV file or an ingested store")
    collection = stored.collection(store)
    paths, labels, groups = collection.paths(), stored.labels_of(collection), collection.group_names()
    return StoreSource(
        paths,
        labels,
        store.url,
        collection,
        options=stored.options,
        failures=stored.failures,
        groups=groups if any(groups) else None,
        group_origin="the store" * any(groups),
        held_out=stored.held_out and f"{store} must be ingested again: {stored.held_out}",
    )


def _in_memory(given: Any) -> Source:
    if is_labelled(given):
        return _from_labelled(given)
    if getattr(given, "dtype", np.dtype(object)).kind in "OUT" and not hasattr(given, "columns"):
        return _from_items(given)
    if _is_one_large_image(given):
        return _from_items([given])
    _check_stack(given.shape)
    return ArraySource(_numbered(len(given)), None, None, given, None)


def _is_one_large_image(array: Any) -> bool:
    shape = array.shape
    return (
        is_lazy(array) and len(shape) in (2, 3) and min(shape[:2]) >= 256 and max(shape[2:], default=1) <= 4
    )


def _numbered(count: int) -> list[str]:
    check_count(count)
    return [f"image {row}" for row in range(count)]


def _from_labelled(given: Any) -> Source:
    stack, named = as_stack(given)
    if stack.dtype.kind in "OUT":
        source = _from_items(stack.values)
    else:
        if not named:
            _check_stack(stack.shape)
        paths, headers = _numbered(len(stack)), Headers.of(stack)
        source = ArraySource(paths, None, None, stack.data, headers, options=headers.options)
    if (labels := per_image(stack, "label")) is not None:
        source.labels = plain_labels(labels, len(stack))
    if (groups := per_image(stack, "group")) is not None and any(names := plain_groups(groups, len(stack))):
        source.groups, source.group_origin = names, "the coordinate 'group'"
    return source


def _from_items(given: Any) -> Source:
    if not isinstance(given, Iterable):
        raise InputError(
            f"images cannot be a {type(given).__name__}; give a path, an array or a list of arrays"
        )
    if isinstance(given, Sized):
        check_count(len(given))
    items = [as_image_array(item) if is_labelled(item) else item for item in given]
    if items and all(isinstance(item, str | os.PathLike) for item in items):
        return _from_paths([locations.as_text(locations.resolve(os.fspath(item))) for item in items])
    shape = _plain_shape(items[0]) if len(items) > 1 else ()
    if len(shape) == 2 and all(_plain_shape(item) == shape for item in items):
        _check_stack((len(items), *shape))
    return ArraySource(_numbered(len(items)), None, None, items, None)


def _plain_shape(item: Any) -> tuple[int, ...]:
    """Of an array or of nested lists, which may be ragged."""
    if isinstance(item, list | tuple):
        return (len(item), *(_plain_shape(item[0]) if item else ()))
    return tuple(getattr(item, "shape", ()))


def _check_stack(shape: tuple[int, ...]) -> None:
    """Refuses the shapes that are more likely a slip than (images, height, width[, channels])."""
    if len(shape) not in (3, 4):
        raise InputError(
            f"the images have shape {shape}; reshape them to (images, height, width) "
            "or (images, height, width, channels), or put a single image into a list"
        )
    if len(shape) == 3 and (shape[2] == 1 or shape[2] <= 4 < shape[1]):
        raise InputError(
            f"an array of shape {shape} looks like one {'grey' if shape[2] < 3 else 'colour'} image; "
            f"put it into a list, or reshape it to {(*shape, 1)} if it is {shape[0]:,} narrow images"
        )
    if len(shape) == 4 and shape[1] <= 4 < shape[3]:
        raise InputError(f"the images have shape {shape}; move the channels last, with transpose(0, 2, 3, 1)")


def _from_paths(paths: list[str]) -> Source:
    stamps = [locations.local_stamp(os.stat(path)) if os.path.exists(path) else "" for path in paths]
    return FileSource(paths, None, os.path.dirname(paths[0]), stamps)
