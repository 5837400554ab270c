"""The patch index behind search and audit: a model's own, one built on first use, or one with no classifier."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dpatch.ann.build import build_tier
from dpatch.data.image_shards import Collection
from dpatch.data.ingest import class_numbers, ingest_images, refuse_losses
from dpatch.data.sources import Source
from dpatch.data.survey import Survey, survey
from dpatch.describe.patches import project
from dpatch.errors import DpatchWarning, InputError, StoreError
from dpatch.model.model import Member, Model
from dpatch.model.presets import koelsch2004
from dpatch.runtime.cache import opened
from dpatch.runtime.jobs import writing
from dpatch.runtime.journal import Journal
from dpatch.runtime.runner import Runner
from dpatch.runtime.scratch import Temporary
from dpatch.settings import Settings, checked
from dpatch.store import lock, status
from dpatch.store.files import Store, digest
from dpatch.verbs import copies
from dpatch.verbs.fit import model_record
from dpatch.verbs.grow import commit_generation

_VERB = "index"

# Patches are cut from images with at most this shorter side.
_SIDE = 96

# λ of the votes that an audit takes from an index that was not trained to vote.
_KERNEL_WIDTH = 0.4


@dataclass(frozen=True)
class Searchable:
    model: Model
    member: Member
    folder: Temporary | None = None  # holds `model` if that is a copy


def suits_search(settings: Settings) -> bool:
    """Whether a patch of a crop is near the same patch of its source, and not crowded out by turned copies."""
    return settings.votes and not settings.position and not settings.two_bin and settings.augment == "none"


def search_recipe(side: int) -> dict[str, Any]:
    """For working images with this shorter side: patches from all over them, whatever their light."""
    recipe: dict[str, Any] = {"rule": "kernel", "distance": "euclidean", "normalise": True, "threshold": 1e-4}
    if side <= 20:
        return koelsch2004(Survey(1, np.array([[side, side]]), {}, False, []), {}) | recipe
    patch = 9 if side <= 40 else 11
    return recipe | {
        "patch_size": patch,
        "scales": (round(patch * side / _SIDE),) if side > _SIDE else (),
        "stride": 2 if side <= 64 else 3,
        "patches": 1500,
        "dimensions": 32,
    }


def _build(journal: Journal, images: Collection, settings: Settings) -> Member:
    patches = project(journal, images, settings)
    tier = build_tier(journal, patches.key, patches.parts, settings.vector_size, settings)
    return Member(
        settings=settings.stored(),
        projection=patches.projection,
        patches=tier["count"] / len(images),
        tiers=[tier],
        variance=tier["variance"],
        kernel_width=_KERNEL_WIDTH,
    )


def _own_index(model: Model) -> Member | None:
    suitable = (member for member in model.members if suits_search(Settings.of(member["settings"])))
    return model.record.get("search") or next(suitable, None)


def _with_index(runner: Runner, store: Store) -> Model:
    """The model's key stays, so it is still the model that its `fit` made."""
    with writing(store, "model", _VERB, runner) as writer:
        assert writer.manifest is not None
        model = Model(store, writer.manifest)
        if _own_index(model):
            return model
        images, own = model.collection(), model.settings
        some = images.shards[:: -(-len(images.shards) // 16)]
        shapes = np.concatenate([opened(store, shard["pixels"])["shapes"][:, :2] for shard in some])
        # Without a graph, the index is built several times sooner, and somebody is waiting for it.
        shared = {**own.of_stages("images"), "seed": own.seed, "index": "scan", "shard_size": own.shard_size}
        settings = Settings.of(search_recipe(int(np.median(shapes.min(axis=1)))) | shared)
        return commit_generation(writer, model.record | {"search": _build(writer.journal, images, settings)})


def _obstacle(store: Store) -> str:
    """Why the store cannot take an index now, if there is a reason."""
    try:
        lock.acquire(store).release()
    except StoreError:
        return "is read-only or busy"
    # A commit would sweep away what that job needs to resume.
    waiting = any(job.name == status.WRITER and job.verb != _VERB for job in status.statuses(store))
    return "holds the work of an unfinished job" if waiting else ""


def searchable(runner: Runner, model: Model, workdir: str | None = None) -> Searchable:
    model.collection()
    runner.reach([model.store.url])
    if member := _own_index(model):
        return Searchable(model, member)
    folder = None
    if obstacle := _obstacle(model.store):
        warnings.warn(
            f"{model.store} {obstacle}, so its search index is temporary; search a copy of the model to keep one",
            DpatchWarning,
            stacklevel=2,
        )
        folder = Temporary(runner, workdir)
        copies.save(runner, model, folder.store)
    else:
        runner.note("Building the search index, which the model keeps.")
    indexed = replace(_with_index(runner, folder.store if folder else model.store), overrides=model.overrides)
    return Searchable(indexed, _own_index(indexed) or indexed.record["search"], folder)


def index_images(
    runner: Runner, source: Source, store: Store, options: Mapping[str, Any], overwrite: bool = False
) -> Model:
    """A model for search and audit alone. It resumes, and does nothing if it is finished, as `fit` does."""
    options = {**source.options, **checked(options)}
    seen = survey(source, options.get("frames", "refuse"))
    size = options.get("size", min(seen.shorter_side, 2 * _SIDE))
    recipe = search_recipe(options.get("height") or size or seen.shorter_side)
    settings = Settings.of(recipe | {"size": size, "colour": seen.colour} | options)
    if not suits_search(settings) or settings.partner:
        raise InputError(
            "search needs a voting rule with no position, two_bin, augment or partner; leave those out"
        )
    key = digest(_VERB, source.key, settings.stored())
    with writing(store, "model", _VERB, runner, key, overwrite) as writer:
        record = writer.manifest
        if overwrite or record is None:
            classes, labels = class_numbers(source)
            found = ingest_images(writer.journal, source, labels, seen, settings)
            refuse_losses(found, source, classes, labels)
            record = model_record(key, source, classes, found, settings, [])
            record["search"] = _build(writer.journal, found.collection, settings)
        writer.commit(record)
    return Model.open(store.url)
