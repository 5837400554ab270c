"""A vector for each image: what a model's first member makes of it."""

import tempfile
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from dpatch.data.batches import Batch, UsersImages, cut
from dpatch.data.sources import Source
from dpatch.describe.base import PatchSet
from dpatch.errors import UnreadableImage
from dpatch.heads.scoring import Member
from dpatch.model.model import Model
from dpatch.runtime.job import Job
from dpatch.store.files import Store, digest
from dpatch.store.segments import Ref, Segment, write_segment
from dpatch.verbs.output import Output

# Bounds on the images of one task.
_LEAST, _MOST = 16, 256


class Embeddings(NamedTuple):
    vectors: np.ndarray  # (images, n) float32; NaN for an unreadable one
    errors: list[str]


def _embedded(batch: Batch, member: Member) -> Embeddings:
    descriptor, vectors, errors = member.descriptor, [], []
    for image, *_ in batch.images():
        failed = isinstance(image, UnreadableImage)
        patches: PatchSet = (
            descriptor.blank() if isinstance(image, UnreadableImage) else descriptor.describe(image)
        )
        vectors.append(member.head.embeddings(patches)[0] + (np.nan if failed else 0))
        errors.append(str(image) if failed else "")
    return Embeddings(np.stack(vectors, dtype=np.float32), errors)


def _stored(store: Store, batch: Batch, member: Member) -> Ref:
    vectors, errors = _embedded(batch, member)
    return write_segment(store, "embeddings", {"vectors": vectors}, {"errors": errors})


def _member(model: Model, pooled: bool) -> Member:
    member = model.member(model.manifest.members[0] if model.members else model.manifest.search)  # type: ignore[arg-type]
    descriptor = member.descriptor.with_settings(
        distance="euclidean", **({} if pooled else {"views": "none"})
    )
    return replace(member, descriptor=descriptor)


def _batches(job: Job, model: Model, source: Source) -> Iterator[Batch]:
    job.runner.reach([model.store.url, *source.places()])
    images = UsersImages(source, model.preparation)
    return (images.batch(*span) for span in cut(len(source), np.clip(len(source) / 64, _LEAST, _MOST), 2))


def embed(job: Job, model: Model, source: Source, pooled: bool = False) -> Embeddings:
    """With `pooled`, over the views that the model pools, and otherwise of each image as it is."""
    tasks = [partial(_embedded, batch) for batch in _batches(job, model, source)]
    vectors, errors = zip(*job.runner.map("embed-images", tasks, _member(model, pooled)), strict=True)
    return Embeddings(np.concatenate(vectors), [error for some in errors for error in some])


def write_embeddings(
    job: Job, model: Model, source: Source, output: Output, pooled: bool = False
) -> list[tuple[str, str]]:
    """As NumPy's .npz, with `paths`, `vectors` and `errors`. Returns the unreadable images.

    Until it is done, its work lies beside the output; so it resumes.
    """
    key = digest(
        "embed", model.manifest.key, model.manifest.generation, source.key, dict(model.overrides), pooled
    )
    store, member = Store(f"{output}.dpatch-unfinished"), _member(model, pooled)
    with job.writing(store, "model", "embed", key, True) as (job, _):
        tasks = [partial(_stored, store, batch) for batch in _batches(job, model, source)]
        segments = [Segment(store, ref) for ref in job.journal.map("embed-images", key, tasks, member)]
        errors = [error for segment in segments for error in segment.notes["errors"]]
        paths, errors = (
            source.paths + [path for path, _ in source.failures],
            errors + [cause for _, cause in source.failures],
        )
        with tempfile.TemporaryFile() as scratch:
            vectors, row = (
                np.memmap(scratch, np.float32, "w+", shape=(len(paths), segments[0]["vectors"].shape[1])),
                0,
            )
            for some in (segment["vectors"] for segment in segments):
                vectors[row : (row := row + len(some))] = some
            vectors[row:] = np.nan
            with output.opened() as file:
                np.savez(file, paths=np.array(paths), vectors=vectors, errors=np.array(errors))
    store.delete()
    return [(path, error) for path, error in zip(paths, errors, strict=True) if error]
