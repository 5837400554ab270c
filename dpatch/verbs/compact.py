"""Making a changed model as lean as a new one."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from dpatch.data.image_shards import Collection, ImageShard, read_images, write_images
from dpatch.data.ingest import images_per_shard
from dpatch.model.generations import commit_generation, current, followed
from dpatch.model.model import Model
from dpatch.runtime.cache import opened
from dpatch.runtime.job import Job
from dpatch.runtime.runner import bundles
from dpatch.store.files import Store, digest


def _rewritten(store: Store, shards: Sequence[ImageShard], removed: np.ndarray) -> list[ImageShard]:
    """The shards as one, without these images; or as none, if nothing is left."""
    kept = [np.flatnonzero(~np.isin(opened(store, shard["pixels"])["ids"], removed)) for shard in shards]
    if len(shards) == 1 and len(kept[0]) == shards[0]["count"]:
        return list(shards)
    pairs = zip(shards, kept, strict=True)
    entries = [entry for shard, rows in pairs for entry in read_images(store, shard["pixels"], rows)]
    return [write_images(store, entries)] if entries else []


def compact(job: Job, store: Store) -> Model:
    """Nothing is left of removed images or earlier generations, and small shards and tiers are joined."""
    with job.writing(store, "model", "compact") as (job, writer):
        model = current(writer)
        old, images = model.manifest, model.images
        key, size = digest("compact", old.key, old.generation), images_per_shard(len(images), images.area)
        groups = bundles(old.images, [shard["count"] for shard in old.images], size)
        tasks = [partial(_rewritten, store, group) for group in groups]
        shards = [
            shard for kept in job.journal.map("rewrite-images", key, tasks, images.removed) for shard in kept
        ]
        folded = followed(
            job, model, Collection(store, shards, key), lambda head, every: head.compacted(every)
        )
        return commit_generation(writer, folded.but(classes=model.living_classes), keep_old=False)
