"""Taking more images into a model, without a rebuild."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from dpatch.data.batches import Batch, UsersImages, cut
from dpatch.data.channels import with_chosen_channels
from dpatch.data.good import as_good
from dpatch.data.image_shards import Collection
from dpatch.data.ingest import class_numbers, ingest_images, refuse_losses
from dpatch.data.selection import selected
from dpatch.data.sources import Source
from dpatch.data.survey import survey
from dpatch.data.tiles import may_be_tiled
from dpatch.errors import InputError, UnreadableImage
from dpatch.model.generations import commit_generation, current, followed, unchanged, without
from dpatch.model.model import Model, ModelManifest
from dpatch.model.scale import samples_for
from dpatch.runtime.job import Job
from dpatch.store.files import Store, digest


def wanted(model: Model, source: Source, replacing: bool) -> Source:
    """The images that are to be added, with their labels as the model writes them."""
    source = as_good(source, model.classes[0]) if model.detects else source
    old, labels = model.manifest, model.known_as(source.labels or [""] * len(source))
    if len({isinstance(label, str) for label in [*labels, *old.classes] if label not in ("", None)}) > 1:
        raise InputError("the new labels and the model's would mix text and numbers; use one kind")
    stored = dict(zip(model.images.paths(), model.images.labels.tolist(), strict=True))
    if source.root is None:
        return replace(
            source, labels=labels, paths=[f"image {old.next_id + row}" for row in range(len(source))]
        )
    source = replace(source, labels=labels)
    if replacing or source.regions:
        return source
    for path, label in zip(source.paths, labels, strict=True):
        if path in stored and label not in ("", known := [*old.classes, ""][stored[path]]):
            raise InputError(
                f"the model holds {path} with the label {known!r}, not {label!r}; relabel it with --replace"
            )
    return selected(source, [row for row, path in enumerate(source.paths) if path not in stored])


def _new_tiles(model: Model, tiles: Source) -> Source:
    """Of regions, in images of which the model may hold others."""
    images, rows = model.images, []
    held = dict(
        zip(zip(images.paths(), images.boxes(), strict=True), model.manifest.labels_of(images), strict=True)
    )
    for row, tile in enumerate(tiles.tiles(np.arange(len(tiles))) or ()):
        path, label = tiles.paths[row], tiles.labels[row] if tiles.labels else ""
        if (path, tile.box) not in held:
            rows.append(row)
        elif label not in ("", known := held[path, tile.box]):
            raise InputError(
                f"the model holds {','.join(map(str, tile.box))} of {path} with the label {known!r}, not {label!r}; "
                "take all regions of that image anew with --replace"
            )
    return selected(tiles, rows)


def _readable(batch: Batch) -> list[bool]:
    return [not isinstance(image, UnreadableImage) for image, *_ in batch.images()]


def _without_old_failures(job: Job, model: Model, source: Source) -> Source:
    """Files that were unreadable before, and still are, are not new."""
    failed = {path for path, _ in model.manifest.failures}
    rows = np.flatnonzero([path in failed for path in source.paths])
    if not len(rows) or may_be_tiled(source, model.tiling):
        return source
    images = UsersImages(
        with_chosen_channels(selected(source, rows.tolist()), model.tiling.channels), model.preparation
    )
    tasks = [partial(_readable, images.batch(*span)) for span in cut(len(rows), 64, job.runner.threads)]
    readable = np.concatenate(job.runner.map("retry-images", tasks))
    return selected(source, np.delete(np.arange(len(source)), rows[~readable]).tolist())


def _grown(job: Job, model: Model, source: Source) -> tuple[ModelManifest, list[str]]:
    """The manifest with the new images, and the paths of those."""
    old, reading = model.manifest, model.preparation.settings
    classes, labels = class_numbers(source, old.classes)
    seen = survey(source, reading.frames)
    found = ingest_images(
        job,
        source,
        labels,
        seen,
        reading,
        first_id=old.next_id,
        fixed=old.ranges,
        clip=old.clips,
        group_key=model.group_key,
    )
    refuse_losses(found, source, classes, labels)
    new, tried = found.collection, {*source.paths, *(path for path, _ in source.failures)}
    earlier = [failure for failure in old.failures if failure[0] not in tried]
    manifest = old.but(
        key=digest("add", old.key, new.key),
        classes=classes,
        group_key=model.group_key,
        ranges=found.ranges,
        next_id=old.next_id + len(source),
        failures=[*earlier, *source.failures, *found.failures],
    )
    every = Collection(job.store, old.images + new.shards, manifest.key, old.removed)
    grown = followed(
        job, Model(job.store, manifest), every, lambda head, all: head.added(replace(all, images=new), all)
    )
    return grown, new.paths()


def add(job: Job, store: Store, source: Source, options: Mapping[str, Any], replacing: bool = False) -> Model:
    """`options` may say how these files are read. Images that the model holds are left out, or `replacing` them."""
    with job.writing(store, "model", "add") as (job, writer):
        model = current(writer).reading(options)
        change = digest("add", source.key, dict(model.overrides), replacing) if source.root else ""
        if change and model.manifest.change == change:
            return unchanged(writer)
        job.runner.reach(source.places())
        if not len(source := _without_old_failures(job, model, wanted(model, source, replacing))):
            return unchanged(writer)
        samples = samples_for(job, model, source)
        if source.regions and not replacing and not len(samples := _new_tiles(model, samples)):
            return unchanged(writer)
        manifest, paths = _grown(job, model, samples)
        if replacing:
            taken = set(paths)
            if len(outdated := model.images.ids[[path in taken for path in model.images.paths()]]):
                manifest = without(job, Model(store, manifest), outdated)
        return commit_generation(writer, manifest.but(change=change))
