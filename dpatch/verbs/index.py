"""Indexing images for search and audit alone."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from dpatch.data.ingest import class_numbers, ingest_images, refuse_losses
from dpatch.data.sources import Source
from dpatch.data.survey import Survey, survey
from dpatch.describe import Supplies, fetch_supplies, new_descriptor
from dpatch.errors import InputError
from dpatch.model.facts import with_facts
from dpatch.model.model import Model
from dpatch.model.presets import NETWORK_SIDE, SEARCH_SIDE, TOKENS, search_recipe
from dpatch.model.searchable import kinds_member, search_member, suits_search
from dpatch.model.training import (
    check_recipe,
    first_manifest,
    group_key_of,
    recipe_key,
    recipe_options,
    supply_keys,
)
from dpatch.runtime.job import Job
from dpatch.settings import Settings
from dpatch.store.files import Store, digest


@dataclass(frozen=True)
class Indexing:
    """Checked, but not begun."""

    source: Source
    seen: Survey
    settings: Settings
    supplies: Supplies

    @staticmethod
    def of(source: Source, options: Mapping[str, Any]) -> "Indexing":
        options = recipe_options(source, options)
        seen = survey(source, options.get("frames", "refuse"))
        options |= seen.options
        # A tile is read again from its slide for each use, and then needs no scaling.
        size = options.get("size", options.get("tile") or min(seen.shorter_side, 2 * SEARCH_SIDE))
        recipe = search_recipe(options.get("height") or size or seen.shorter_side, "size" in options)
        if "network" in options:
            recipe |= TOKENS | {"size": NETWORK_SIDE, "network_size": 0, "stride": 1}
        settings = Settings.of({"size": size, "colour": seen.colour} | recipe | options)
        check_recipe(settings)
        supplies = fetch_supplies([settings])
        if not suits_search(new_descriptor(Store(""), settings, supplies)) or settings.partner:
            raise InputError(
                "search needs a voting rule with no position, two_bin, augment, views or partner, "
                "and no network of a fixed size; leave those out"
            )
        return Indexing(source, seen, settings, supplies)

    @cached_property
    def key(self) -> str:
        return digest("index", self.source.key, recipe_key(self.settings), *supply_keys(self.supplies))


def index_images(job: Job, indexing: Indexing, store: Store, overwrite: bool = False) -> Model:
    """It resumes, and does nothing if it is finished, as `fit` does."""
    source, settings = indexing.source, indexing.settings
    with job.writing(store, "model", "index", indexing.key, overwrite) as (job, writer):
        if overwrite or writer.manifest is None:
            classes, labels = class_numbers(source)
            found = ingest_images(
                job, source, labels, indexing.seen, settings, group_key=group_key_of(source)
            )
            refuse_losses(found, source, classes, labels)
            manifest = first_manifest(indexing.key, source, classes, found, settings)
            search = search_member(job, found.collection, len(classes), settings, indexing.supplies)
            manifest = manifest.but(search=search)
            # Otherwise it is cheap to build on first use.
            if settings.tile or settings.network:
                inner = Model(store, manifest).member(search).descriptor
                manifest = manifest.but(kinds=kinds_member(job, found.collection, len(classes), inner))
            writer.commit(with_facts(Model(store, manifest)))
    return Model.open(store.url)
