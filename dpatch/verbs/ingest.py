"""Decoding images once, into a store that keeps each at its own size and depth."""

from dpatch.data.ingest import class_numbers, ingest_images
from dpatch.data.manifest import ImageManifest
from dpatch.data.sources import Source
from dpatch.data.survey import survey
from dpatch.data.tiles import Tiles, as_samples
from dpatch.data.tiling import Tiling
from dpatch.errors import InputError
from dpatch.runtime.job import Job
from dpatch.settings import Settings
from dpatch.store.files import Store, digest
from dpatch.store.records import as_plain, as_typed


def ingest(
    job: Job, source: Source, store: Store, settings: Settings, overwrite: bool = False
) -> ImageManifest:
    if isinstance(as_samples(job.runner, source, Tiling(frames=settings.frames, skip_blank=False)), Tiles):
        raise InputError(
            "slides and regions are read where they lie, and need no store; give them to `fit` or `index`"
        )
    options = {name: value for name, value in settings.stored().items() if name in ("value_range", "frames")}
    key = digest("ingest", source.key, options)
    with job.writing(store, "images", "ingest", key, overwrite) as (job, writer):
        if writer.manifest and not overwrite:
            return as_typed(writer.manifest, ImageManifest)
        classes, labels = class_numbers(source)
        found = ingest_images(job, source, labels, survey(source, settings.frames), settings, working=False)
        manifest = ImageManifest(
            key=key,
            options=options,
            held_out=source.held_out,
            classes=classes,
            ranges=found.ranges,
            images=found.collection.shards,
            failures=[*source.failures, *found.failures],
        )
        writer.commit(as_plain(manifest))
        return manifest
