"""Changing a model's images without a rebuild. Each change is a new generation, so it is all or nothing.

The projection, the codebook and what validation chose (λ, the prior, the gains) stay. A voting member
gains a tier or tombstones, and a linear rule is trained again on its histograms.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from dpatch.ann.build import build_tier, tuned
from dpatch.ann.lookup import Index, Tier
from dpatch.data.image_shards import Collection, ImageShard, read_images, write_images
from dpatch.data.ingest import class_numbers, ingest_images, refuse_losses
from dpatch.data.sources import Source, spellings
from dpatch.data.survey import survey
from dpatch.describe.patches import project
from dpatch.errors import InputError
from dpatch.heads.histograms import Describer, make_histograms, without_images
from dpatch.heads.linear import LinearTrainer
from dpatch.model.model import HistogramShard, Member, Model
from dpatch.runtime.cache import opened
from dpatch.runtime.jobs import Writer, writing
from dpatch.runtime.journal import Journal
from dpatch.runtime.runner import Runner
from dpatch.settings import Settings
from dpatch.store.files import Location, Store, digest
from dpatch.store.manifest import Manifest, segment_names
from dpatch.store.segments import refs_in
from dpatch.verbs.fit import warn_if_short

# The index is tuned again each time that this share of the images has gone.
_RETUNE_SHARE = 0.1


def _opened(writer: Writer) -> Model:
    assert writer.manifest is not None
    return Model(writer.store, writer.manifest)


def _done_already(writer: Writer) -> Model:
    """For a command that is run again after its commit."""
    writer.clear_up()
    return _opened(writer)


def changed_members(record: Manifest, change: Callable[[Member], Member]) -> Manifest:
    """The record with each member changed, the one that serves search included."""
    search = {"search": change(record["search"])} if "search" in record else {}
    return record | {"members": [change(member) for member in record["members"]]} | search


def commit_generation(writer: Writer, record: Manifest, *, keep_old: bool = True) -> Model:
    """Segments that only earlier generations use stay for their readers, until `compact`."""
    old, record = _opened(writer).record, record | {"retired": []}
    used = segment_names(record)
    retired = {ref["segment"]: ref for ref in refs_in(old) if ref["segment"] not in used}
    writer.commit(
        record | {"generation": old["generation"] + 1, "retired": list(retired.values()) if keep_old else []}
    )
    return _opened(writer)


def tier_of(journal: Journal, images: Collection, member: Member) -> Tier:
    settings = Settings.of(member["settings"])
    patches = project(journal, images, settings, member["projection"])
    return build_tier(journal, patches.key, patches.parts, settings.vector_size, settings)


def _retrained(
    journal: Journal,
    key: str,
    member: Member,
    shards: list[HistogramShard],
    sizes: Sequence[int],
    *,
    afresh: bool,
) -> Member:
    """Going on from the old weights is quicker, but would keep a trace of removed images."""
    settings = replace(Settings.of(member["settings"]), prior_variance=member.get("prior_variance"))
    if settings.rule == "nearest":
        return {**member, "histograms": shards}
    trained = LinearTrainer(
        journal, digest(key, member["codebook"]), shards, np.array(sizes), settings
    ).train(None, None if afresh else member["linear"])
    changed: Any = {**member, "histograms": shards, "linear": trained.rule, **trained.facts}
    warn_if_short([changed])
    return changed


def _in_models_terms(source: Source, known: Sequence[Any]) -> Source:
    """Files label with text. A model that was fitted on numbers knows its classes by their text too."""
    by_text = {str(label): label for label in known if label is not None}
    labels = [by_text.get(str(label), label) for label in source.labels or [""] * len(source)]
    if len({isinstance(label, str) for label in [*labels, *by_text.values()] if label != ""}) > 1:
        raise InputError("the new labels and the model's would mix text and numbers; use one kind")
    return replace(source, labels=labels)


def add(runner: Runner, store: Store, source: Source, options: Mapping[str, Any]) -> Model:
    """`options` may say how these files are read."""
    with writing(store, "model", "add", runner) as writer:
        model, journal = _opened(writer), writer.journal
        old, held = model.record, set(model.collection().paths())
        change = digest("add", source.key) if source.root else ""
        if change and old.get("change") == change:
            return _done_already(writer)
        if source.root is None:
            source = replace(source, paths=[f"image {old['next_id'] + row}" for row in range(len(source))])
        if again := [path for path in source.paths if path in held]:
            raise InputError(
                f"the model holds {len(again)} of these images already, such as {again[0]}; "
                "remove them first, or leave them out"
            )
        source = _in_models_terms(source, old["classes"])
        classes, labels = class_numbers(source, old["classes"])
        reading = model.reading(options).preparation.settings
        seen = survey(source, reading.frames)
        found = ingest_images(
            journal, source, labels, seen, reading, first_id=old["next_id"], fixed=old["ranges"]
        )
        refuse_losses(found, source, classes, labels)
        new, key = found.collection, digest("add", old["key"], source.key)
        sizes = np.bincount(new.labels[new.labels >= 0], minlength=len(classes))
        sizes[: len(old["class_sizes"])] += np.array(old["class_sizes"], int)

        def grown(member: Member) -> Member:
            if "tiers" in member:
                return {**member, "tiers": [*member["tiers"], tier_of(journal, new, member)]}
            describer = Describer.of(store, member)
            patches = project(journal, new, describer.settings, member["projection"])
            shards = make_histograms(
                journal, digest(patches.key, member["codebook"]), patches.parts, describer
            )
            return _retrained(
                journal, key, member, member["histograms"] + shards, sizes.tolist(), afresh=False
            )

        tried = {*source.paths, *(path for path, _ in source.failures)}
        earlier = [failure for failure in old["failures"] if failure[0] not in tried]
        changes = {
            "key": key,
            "change": change,
            "classes": classes,
            "class_sizes": sizes.tolist(),
            "images": old["images"] + new.shards,
            "next_id": old["next_id"] + len(source),
            "failures": [*earlier, *source.failures, *found.failures],
        }
        return commit_generation(writer, changed_members(old, grown) | changes)


def remove(runner: Runner, store: Store, paths: Sequence[Location]) -> Model:
    """Each path is an image, a folder, a CSV file or a store. Images and folders need not exist any more."""
    with writing(store, "model", "remove", runner) as writer:
        model, journal = _opened(writer), writer.journal
        old, images = model.record, model.collection()
        wanted = [own for path in paths for own in spellings(path)]
        change = digest("remove", wanted)
        if old.get("change") == change:
            return _done_already(writer)
        named = _matching([*images.paths(), *(path for path, _ in old["failures"])], wanted)
        going, forgotten = np.split(named, [len(images)])
        labels = images.labels[~going]
        sizes = np.bincount(labels[labels >= 0], minlength=len(old["classes"])).tolist()
        if going.all() or (model.members and np.count_nonzero(sizes) < 2):
            raise InputError("fewer than two classes would be left; add others first, or delete the model")
        removed = np.union1d(model.removed, images.ids[going])
        key, total = digest("remove", old["key"], removed.tolist()), len(images) + len(model.removed)
        retune = len(removed) // (_RETUNE_SHARE * total) > len(model.removed) // (_RETUNE_SHARE * total)

        def shrunk(member: Member) -> Member:
            if "tiers" not in member:
                tasks = [partial(without_images, store, shard, removed) for shard in member["histograms"]]
                kept = journal.map("drop-histograms", digest(key, member["codebook"]), tasks)
                left = [shard for shards in kept for shard in shards]
                return _retrained(journal, key, member, left, sizes, afresh=True)
            if not retune or not any("router" in tier for tier in member["tiers"]):
                return member
            # With fewer vectors the nearest lies further off, and the old effort would miss it more often.
            settings = Settings.of(member["settings"])
            parts = project(journal, images, settings, member["projection"]).parts
            tiers = [
                tuned(journal, digest(tier["router"]), Index(store, [tier], removed), parts, settings, (1,))
                if "router" in tier
                else tier
                for tier in member["tiers"]
            ]
            return {**member, "tiers": tiers}

        changes = {
            "key": key,
            "change": change,
            "class_sizes": sizes,
            "removed": removed.tolist(),
            "failures": [own for own, gone in zip(old["failures"], forgotten, strict=True) if not gone],
        }
        return commit_generation(writer, changed_members(old, shrunk) | changes)


def _matching(held: Sequence[str], wanted: Sequence[Sequence[str]]) -> np.ndarray:
    """Which paths are named, or lie in a folder that is. Each wanted thing must match under some spelling."""
    names = {name for own in wanted for name in own}
    matched: set[str] = set()
    going = np.zeros(len(held), np.bool_)
    for row, path in enumerate(held):
        parts = path.split("/")
        if found := names.intersection("/".join(parts[:length]) for length in range(1, len(parts) + 1)):
            going[row] = True
            matched |= found
    if unknown := [own[0] for own in wanted if matched.isdisjoint(own)]:
        more = f", nor {len(unknown) - 1} more of these" if len(unknown) > 1 else ""
        raise InputError(
            f"the model holds no image {unknown[0]}{more}; name images by the paths that they were added under"
        )
    return going


def _without_removed(store: Store, shard: ImageShard, removed: np.ndarray) -> list[ImageShard]:
    kept = np.flatnonzero(~np.isin(opened(store, shard["pixels"])["ids"], removed))
    if len(kept) == shard["count"]:
        return [shard]
    return [write_images(store, list(read_images(store, shard["pixels"], kept)))] if len(kept) else []


def compacted(journal: Journal, model: Model) -> Manifest:
    """The model's record with nothing left of removed images, and one tier in each index."""
    old, store = model.record, model.store
    key = digest("compact", old["key"])
    tasks = [partial(_without_removed, store, shard, model.removed) for shard in model.collection().shards]
    shards = [shard for kept in journal.map("drop-images", key, tasks) for shard in kept]

    def folded(member: Member) -> Member:
        if "tiers" not in member or (len(member["tiers"]) == 1 and not old["removed"]):
            return member
        return {**member, "tiers": [tier_of(journal, Collection(store, shards, key), member)]}

    classes = [
        label if size else None for label, size in zip(old["classes"], old["class_sizes"], strict=True)
    ]
    return changed_members(old, folded) | {"images": shards, "removed": [], "classes": classes}


def compact(runner: Runner, store: Store) -> Model:
    with writing(store, "model", "compact", runner) as writer:
        return commit_generation(writer, compacted(writer.journal, _opened(writer)), keep_old=False)
