"""From one generation of a model to the next. Each change is a commit, so it is all or nothing."""

from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

import numpy as np

from dpatch.data.image_shards import Collection
from dpatch.data.manifest import Manifest
from dpatch.describe.training import TrainingPatches
from dpatch.errors import InputError
from dpatch.heads.base import Head
from dpatch.model.facts import with_facts
from dpatch.model.model import MemberRecord, Model, ModelManifest
from dpatch.runtime.job import Job
from dpatch.runtime.writer import Writer
from dpatch.store.manifest import segment_names
from dpatch.store.records import as_plain
from dpatch.store.segments import refs_in

M = TypeVar("M", bound=Manifest)


def current(writer: Writer) -> Model:
    return Model.of(writer.store, writer.manifest)


def unchanged(writer: Writer) -> Model:
    """For a command that finds its work done."""
    writer.clear_up()
    return current(writer)


def followed(
    job: Job, model: Model, images: Collection, change: Callable[[Head, TrainingPatches], Head]
) -> ModelManifest:
    """The manifest once each head, that for search included, has followed a change that leaves these `images`.

    Descriptors and gains stay as they are.
    """

    def changed(record: MemberRecord) -> MemberRecord:
        member = model.member(record)
        patches = TrainingPatches(job, member.descriptor.in_training(), images, len(model.manifest.classes))
        return MemberRecord.of(replace(member, head=change(member.head, patches)))

    old = model.manifest
    return old.but(
        members=list(map(changed, old.members)),
        search=old.search and changed(old.search),
        kinds=old.kinds and changed(old.kinds),
        images=images.shards,
        removed=images.removed.tolist(),
        class_sizes=images.class_sizes(len(old.classes)).tolist(),
    )


def with_retired(writer: Writer, manifest: M, keep_old: bool = True) -> M:
    """As the next generation. Segments that only earlier ones use stay for their readers, until `compact`."""
    assert writer.manifest
    manifest = manifest.but(generation=writer.manifest["generation"] + 1, retired=[])
    used = segment_names(as_plain(manifest))
    retired = {ref["segment"]: ref for ref in refs_in(writer.manifest) if ref["segment"] not in used}
    return manifest.but(retired=list(retired.values())) if keep_old else manifest


def commit_generation(writer: Writer, manifest: ModelManifest, *, keep_old: bool = True) -> Model:
    writer.commit(with_facts(model := Model(writer.store, with_retired(writer, manifest, keep_old))))
    return model


def without(job: Job, model: Model, ids: np.ndarray) -> ModelManifest:
    """The manifest once these images are out of every answer."""
    rest = model.images.without(ids)
    if not len(rest) or (model.classifies and len(np.unique(rest.labels)) < 2):
        left = "fewer than two classes" if model.classifies else "no image"
        raise InputError(f"{left} would be left; add others first, or delete the model")
    return followed(job, model, rest, lambda head, patches: head.removed(patches)).but(key=rest.key)
