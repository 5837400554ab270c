"""The patch index behind search and audit: a member's, or one that is built on first use."""

import warnings
from dataclasses import dataclass, replace

import numpy as np

from dpatch.ann.index import Index
from dpatch.data.image_shards import Collection
from dpatch.describe import NO_SUPPLIES, Supplies
from dpatch.describe.base import Descriptor
from dpatch.describe.regions import Regions
from dpatch.describe.training import TrainingPatches
from dpatch.errors import DpatchWarning, StoreError
from dpatch.heads import head_type
from dpatch.heads.scoring import Member
from dpatch.model.calibration import Trainee
from dpatch.model.copies import temporary_copy
from dpatch.model.generations import commit_generation, current
from dpatch.model.model import MemberRecord, Model, ModelManifest
from dpatch.model.presets import search_recipe
from dpatch.runtime.cache import opened
from dpatch.runtime.job import Job
from dpatch.runtime.scratch import Temporary
from dpatch.settings import Settings
from dpatch.store import lock, status
from dpatch.store.files import Store

_VERB = "index"

# λ of the votes that an audit takes from an index that was not trained to vote.
_KERNEL_WIDTH = 0.4


@dataclass(frozen=True)
class Searchable:
    model: Model
    member: Member
    folder: Temporary | None = None  # holds `model` if that is a copy

    @property
    def index(self) -> Index:
        assert self.member.head.lookup
        return self.member.head.lookup[0]


def suits_search(descriptor: Descriptor) -> bool:
    """Whether a patch of a crop finds the same patch of its source, not crowded out by turned copies."""
    settings = descriptor.settings
    return (
        head_type(settings.rule).votes
        and descriptor.suits_search
        and settings.augment == settings.views == "none"
    )


def search_member(
    job: Job, images: Collection, classes: int, settings: Settings, supplies: Supplies = NO_SUPPLIES
) -> MemberRecord:
    return MemberRecord.of(
        Trainee(
            job, images, classes, replace(settings, kernel_width=_KERNEL_WIDTH), supplies=supplies
        ).member()
    )


def kinds_member(job: Job, images: Collection, classes: int, inner: Descriptor) -> MemberRecord:
    """An index of regions, each described by the patches of a descriptor that has learned already."""
    voting = {"rule": "kernel", "kernel_width": _KERNEL_WIDTH, "index": "scan", "calibrate": False}
    patches = TrainingPatches(
        job, Regions.over(inner.with_settings(**voting)).in_training(), images, classes
    ).learned()
    return MemberRecord.of(Member(patches.descriptor, head_type("kernel").fit(patches), patches.per_image))


def _serving(model: Model, kinds: bool = False) -> Member | None:
    if record := model.manifest.kinds if kinds else model.manifest.search:
        return model.member(record)
    return (
        None if kinds else next((member for member in model.members if suits_search(member.descriptor)), None)
    )


def _search_index(job: Job, model: Model) -> ModelManifest:
    some = model.manifest.images[:: -(-len(model.manifest.images) // 16)]
    shapes = np.concatenate([opened(model.store, shard["pixels"])["shapes"][:, :2] for shard in some])
    shared = model.settings.of_stages("images") | {
        "seed": model.settings.seed,
        "shard_size": model.settings.shard_size,
    }
    settings = Settings.of(search_recipe(int(np.median(shapes.min(axis=1)))) | shared)
    return model.manifest.but(search=search_member(job, model.images, len(model.manifest.classes), settings))


def _kinds_index(job: Job, model: Model) -> ModelManifest:
    """By the model's first member, which is its network if it has one."""
    inner = model.first_member.descriptor
    return model.manifest.but(kinds=kinds_member(job, model.images, len(model.manifest.classes), inner))


def _with_index(job: Job, store: Store, kinds: bool) -> Model:
    """The model's key stays, so it is still the model that its `fit` made."""
    with job.writing(store, "model", _VERB) as (job, writer):
        if _serving(model := current(writer), kinds):
            return model
        return commit_generation(writer, (_kinds_index if kinds else _search_index)(job, model))


def _obstacle(store: Store) -> str:
    """Why the store cannot take an index now, if there is a reason."""
    try:
        lock.acquire(store).release()
    except StoreError:
        return "is read-only or busy"
    # A commit would sweep away what that job needs to resume.
    waiting = any(job.name == status.WRITER and job.verb != _VERB for job in status.statuses(store))
    return "holds the work of an unfinished job" if waiting else ""


def searchable(job: Job, model: Model, kinds: bool = False) -> Searchable:
    """For the same thing, or for the same `kinds` of region."""
    model.require_images()
    job.runner.reach([model.store.url])
    if member := _serving(model, kinds):
        return Searchable(model, member)
    folder, store = None, model.store
    if obstacle := _obstacle(model.store):
        warnings.warn(
            f"{model.store} {obstacle}, so its search index is temporary; search a copy of the model to keep one",
            DpatchWarning,
            stacklevel=2,
        )
        folder = temporary_copy(job, model)[1]
        store = folder.store
    else:
        job.runner.note("Building the search index, which the model keeps.")
    indexed = replace(_with_index(job, store, kinds), overrides=model.overrides)
    member = _serving(indexed, kinds)
    assert member is not None
    return Searchable(indexed, member, folder)
