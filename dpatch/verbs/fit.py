"""Training a model."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

import dpatch
from dpatch.data.ingest import Ingested, class_numbers, ingest_images, refuse_losses
from dpatch.data.sources import Source
from dpatch.data.survey import Survey, survey
from dpatch.errors import DpatchWarning, InputError
from dpatch.heads.validation import Validation
from dpatch.model import auto
from dpatch.model.members import train_members
from dpatch.model.model import Member, Model
from dpatch.model.plan import Plan, plan
from dpatch.model.presets import paper_settings
from dpatch.runtime.jobs import claim, writing
from dpatch.runtime.journal import Journal
from dpatch.runtime.runner import Runner
from dpatch.settings import Settings, checked
from dpatch.store.files import Store, digest
from dpatch.store.manifest import WORK, Manifest


@dataclass(frozen=True)
class Training:
    """A fit that is checked and planned, but not begun."""

    source: Source
    options: Mapping[str, Any]
    seen: Survey
    classes: list[Any]
    labels: np.ndarray
    recipes: dict[str, Settings]  # by name; `auto` chooses if there are several

    @staticmethod
    def of(source: Source, options: Mapping[str, Any]) -> "Training":
        options = {**source.options, **checked(options)}
        classes, labels = class_numbers(source)
        if len(classes) < 2:
            raise InputError(
                f"all images are of the class {classes[0]!r}; give images of at least two classes"
            )
        seen = survey(source, options.get("frames", "refuse"))
        preset = options.get("preset", "auto")
        recipes = (
            auto.recipes(seen, len(classes), options)
            if preset == "auto"
            else {preset: paper_settings(seen, options)}
        )
        return Training(source, options, seen, classes, labels, recipes)

    @property
    def key(self) -> str:
        recipes = [recipe.stored() for recipe in self.recipes.values()]
        return digest("fit", self.source.key, recipes, auto.has_choice(self))

    @property
    def first(self) -> Settings:
        return next(iter(self.recipes.values()))

    def plan(self, settings: Settings | None = None) -> Plan:
        """Of the given recipe, or else of the first."""
        return plan(self.seen, len(self.classes), settings or self.first)

    def is_done(self, store: Store, overwrite: bool) -> bool:
        """Whether the store holds this very model. Raises if it holds something that must stay."""
        current = claim(store, "model", self.key, overwrite)
        return (
            not overwrite and current is not None and current["key"] == self.key and WORK not in store.names()
        )

    def ingest(self, journal: Journal, settings: Settings) -> Ingested:
        found = ingest_images(journal, self.source, self.labels, self.seen, settings)
        refuse_losses(found, self.source, self.classes, self.labels)
        return found

    def train(self, journal: Journal, settings: Settings) -> Manifest:
        """The record of a model whose segments are in the journal's store."""
        found = self.ingest(journal, settings)
        members = train_members(
            journal, Validation.of(found.collection, len(self.classes), settings.seed), settings
        )
        warn_if_short(members)
        return model_record(self.key, self.source, self.classes, found, settings, members)


def model_record(
    key: str, source: Source, classes: list[Any], found: Ingested, settings: Settings, members: list[Member]
) -> Manifest:
    labels = found.collection.labels
    return {
        "key": key,
        "generation": 1,
        "written_by": dpatch.__version__,
        "settings": settings.stored(),
        "choice": [],
        "classes": classes,
        "class_sizes": np.bincount(labels[labels >= 0], minlength=len(classes)).tolist(),
        "ranges": found.ranges,
        "images": found.collection.shards,
        "next_id": len(source),
        "removed": [],
        "failures": [*source.failures, *found.failures],
        "members": members,
        "retired": [],
    }


def warn_if_short(members: list[Member]) -> None:
    for member in members:
        if not member.get("converged", True):
            warnings.warn(
                f"loglinear stopped short of convergence after {member['passes']} passes; raise max_passes"
                + (" or use the solver lbfgs" if member["settings"]["solver"] == "gis" else ""),
                DpatchWarning,
                stacklevel=2,
            )


def fit(runner: Runner, training: Training, store: Store, overwrite: bool = False) -> Model:
    """Resumes unfinished work with the same images and settings, and does nothing if it is finished."""
    if training.is_done(store, overwrite):
        return Model.open(store.url)
    with writing(store, "model", "fit", runner, training.key, overwrite) as writer:
        record = writer.manifest
        if overwrite or record is None:
            settings, choice = training.first, list[str]()
            if auto.has_choice(training):
                first = next(iter(training.recipes))
                runner.note(f"If auto picks {first}. {training.plan().describe(runner.memory)}")
                settings, choice = auto.choose(writer.journal, training)
                for line in choice:
                    runner.note(line)
            planned = training.plan(settings)
            runner.note(planned.describe(runner.memory))
            planned.refuse_if_too_large(store, runner.memory)
            record = training.train(writer.journal, settings) | {"choice": choice}
        writer.commit(record)
    return Model.open(store.url)
