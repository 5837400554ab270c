"""A vector for each image: what a model's first member makes of it."""

import itertools
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from dpatch.data.batches import Batch, UsersImages, cut
from dpatch.data.sources import Source
from dpatch.data.tiles import Tiles
from dpatch.describe.base import PatchSet
from dpatch.errors import InputError, UnreadableImage, require_readable
from dpatch.heads.scoring import Member
from dpatch.model.model import Model
from dpatch.model.scale import samples_for
from dpatch.runtime.job import Job
from dpatch.store.files import Store, digest
from dpatch.store.manifest import ROOT, is_store
from dpatch.store.segments import Ref, Segment, group_metadata, write_segment
from dpatch.verbs.output import Output

# Bounds on the images of one task.
_LEAST, _MOST = 16, 256

_CHUNK_VALUES = 2**18
_OWN_NAMES = {ROOT, "embedding", "path", "error", "x", "y", "width", "height"}
_Columns = dict[str, Any]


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
    member = model.first_member
    descriptor = member.descriptor.with_settings(
        distance="euclidean", **({} if pooled else {"views": "none"})
    )
    return replace(member, descriptor=descriptor)


def _batches(job: Job, model: Model, source: Source) -> Iterator[Batch]:
    job.runner.reach([model.store.url, *source.places()])
    images = UsersImages(source, model.preparation)
    return (images.batch(*span) for span in cut(len(source), np.clip(len(source) / 64, _LEAST, _MOST), 2))


def embed(job: Job, model: Model, source: Source, pooled: bool = False) -> np.ndarray:
    """With `pooled`, over the views that the model pools. A tiled image gets the mean of its tiles'."""
    source = samples_for(job, model, source)
    tasks = [partial(_embedded, batch) for batch in _batches(job, model, source)]
    vectors, errors = zip(*job.runner.map("embed-images", tasks, _member(model, pooled)), strict=True)
    found = Embeddings(np.concatenate(vectors), [error for some in errors for error in some])
    require_readable([*filter(all, zip(source.paths, found.errors, strict=True)), *source.failures])
    spans = source.spans() if isinstance(source, Tiles) else ()
    return np.stack([found.vectors[span].mean(axis=0) for span in spans]) if spans else found.vectors


def target_at(location: str, inputs: Iterable[str | None]) -> Output | Store:
    """A folder is replaced only if `embed` wrote it."""
    if location.lower().endswith(".npz"):
        return Output.at(location, inputs)
    if not location.lower().rstrip("/").endswith(".zarr"):
        raise InputError(f"cannot write vectors into {location}; end the name with .zarr or .npz")
    target = Store.at(location)
    if target.system.isfile(target.url) or not _OWN_NAMES.issuperset(target.names()) or is_store(target):
        raise InputError(f"{target} holds something other than vectors; choose another name")
    return target


def _write_npz(
    output: Output, vectors: Iterator[np.ndarray], shape: tuple[int, int], columns: _Columns
) -> None:
    with tempfile.TemporaryFile() as scratch:
        embedding, row = np.memmap(scratch, np.float32, "w+", shape=shape), 0
        for some in vectors:
            embedding[row : (row := row + len(some))] = some
        with output.opened() as file:
            np.savez(file, embedding=embedding, **columns)


def _write_zarr(
    target: Store, vectors: Iterator[np.ndarray], shape: tuple[int, int], columns: _Columns
) -> None:
    """The group's own metadata come last, so that an unfinished one does not open."""
    import zarr

    target.delete(ROOT)

    def array(name: str, **options: Any) -> Any:
        return zarr.create_array(target.path(name), overwrite=True, **options)

    chunks, row = (max(_CHUNK_VALUES // shape[1], 1), shape[1]), 0
    embedding = array(
        "embedding", shape=shape, dtype="f4", chunks=chunks, dimension_names=("image", "feature")
    )
    for some in vectors:
        embedding[row : (row := row + len(some))] = some
    for name, values in columns.items():
        array(name, shape=shape[:1], dtype=type(values[0]), dimension_names=("image",))[:] = values
    target.write(ROOT, group_metadata({}))


def write_embeddings(
    job: Job, model: Model, source: Source, output: Output | Store, pooled: bool = False
) -> list[tuple[str, str]]:
    """The arrays `embedding`, `path`, `error` and, of tiles, their boxes. Returns the unreadable images.

    Until it is done, its work lies beside the output; so it resumes.
    """
    source = samples_for(job, model, source)
    key = digest(
        "embed", model.manifest.key, model.manifest.generation, source.key, dict(model.overrides), pooled
    )
    store, member = Store(f"{output}.dpatch-unfinished"), _member(model, pooled)
    with job.writing(store, "model", "embed", key, True) as (job, _):
        tasks = [partial(_stored, store, batch) for batch in _batches(job, model, source)]
        segments = [Segment(store, ref) for ref in job.journal.map("embed-images", key, tasks, member)]
        paths = source.paths + [path for path, _ in source.failures]
        errors = [error for segment in segments for error in segment.notes["errors"]]
        errors += [cause for _, cause in source.failures]
        width, columns = segments[0]["vectors"].shape[1], _Columns(path=paths, error=errors)
        if isinstance(source, Tiles):
            boxes = source.listed_boxes().T.tolist()
            columns |= zip(("x", "y", "width", "height"), boxes, strict=True)
        unknown = np.full((len(source.failures), width), np.nan, np.float32)
        vectors = itertools.chain((segment["vectors"] for segment in segments), [unknown])
        if isinstance(output, Output):
            _write_npz(output, vectors, (len(paths), width), columns)
        else:
            _write_zarr(output, vectors, (len(paths), width), columns)
    store.delete()
    return [(path, error) for path, error in zip(paths, errors, strict=True) if error]
