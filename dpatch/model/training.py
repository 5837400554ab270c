"""A fit that is checked and planned, and its way to a model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

import dpatch
from dpatch.data.good import as_good
from dpatch.data.image_shards import Collection
from dpatch.data.ingest import Ingested, class_numbers, ingest_images, refuse_losses
from dpatch.data.sources import Source
from dpatch.data.survey import Survey, survey
from dpatch.data.tiles import Tiles, as_samples
from dpatch.data.tiling import Tiling
from dpatch.describe import Supplies, descriptor_type, fetch_supplies
from dpatch.errors import ONE_CLASS_HINT, InputError
from dpatch.heads import head_type
from dpatch.model.anomaly_presets import DEFAULT_NETWORK, anomaly_recipes, check_anomaly_recipe
from dpatch.model.calibration import train_members
from dpatch.model.model import MemberRecord, Model, ModelManifest, sides_of
from dpatch.model.plan import Plan, plan
from dpatch.model.presets import recipes_of
from dpatch.runtime.job import Job
from dpatch.settings import READ_WITH, Settings, checked
from dpatch.store.files import digest

_MOST_NAMED = 50


def _counted(classes: list[Any], sizes: list[int]) -> str:
    named = [f"{label} ({size:,})" for label, size in zip(classes[:_MOST_NAMED], sizes, strict=False)]
    rest = sizes[_MOST_NAMED:]
    return ", ".join(named) + (
        f" and {len(rest):,} more ({min(rest):,} to {max(rest):,} each)" if rest else ""
    )


def training_samples(job: Job, source: Source, options: Mapping[str, Any]) -> Source:
    """The source as a new model with these options reads it."""
    options = {**source.options, **checked(options)}
    reading = Settings.of({name: options.get(name) for name in (*READ_WITH, "task")})
    return as_samples(job.runner, source, Tiling.of(reading))


def recipe_options(source: Source, options: Mapping[str, Any]) -> dict[str, Any]:
    """The user's, checked, with the network that the task takes by default."""
    options = {**source.options, **checked(options)}
    if options.get("task") == "anomaly" and options.get("descriptor") != "pixels":
        options.setdefault("network", DEFAULT_NETWORK)
    if options.get("network", "").strip().lower() == "none":
        del options["network"]
    if isinstance(source, Tiles):
        options.setdefault("position", 0.0)  # Where a tile begins is chance.
    return options


def refuse_anomalies(options: Mapping[str, Any], verb: str) -> None:
    if options.get("task") == "anomaly":
        raise InputError(f"{verb} is for classifiers; `fit` on good images, and `evaluate` on others")


def check_recipe(settings: Settings) -> None:
    if settings.task == "anomaly":
        check_anomaly_recipe(settings)
    elif settings.false_alarms != Settings.false_alarms:
        raise InputError("false_alarms is for the task anomaly; give --task anomaly, or leave it out")
    for recipe in settings.members():
        descriptor_type(recipe)
        if head_type(recipe.rule).detects != (settings.task == "anomaly"):
            raise InputError(
                f"the rule {recipe.rule} is not for the task {settings.task}; give the rule or the task alone"
            )
        if not head_type(recipe.rule).votes and recipe.distance == "tangent":
            raise InputError(f"the rule {recipe.rule} has no tangent distance; use the rule vote or kernel")
        if (recipe.rule == "fisher" or recipe.squeeze) and recipe.solver == "gis":
            raise InputError("GIS takes no Fisher vectors and no squeeze; use the solver lbfgs")


def recipe_key(settings: Settings) -> list[Any]:
    """What of the settings affects the model."""
    shared = ("images", "points", "projection")
    members = [recipe.effective(*shared, *head_type(recipe.rule).stages) for recipe in settings.members()]
    return [settings.seed, members, settings.partner_share if settings.partner else settings.calibrate]


def supply_keys(supplies: Supplies) -> list[str]:
    return [supply.key for supply in supplies.values()]


def group_key_of(source: Source) -> str:
    """Nobody can know it who has not got the model or all its images."""
    return digest("groups", source.key)


def first_manifest(
    key: str, source: Source, classes: Sequence[Any], found: Ingested, settings: Settings
) -> ModelManifest:
    """Of a model that has its images, and no member yet."""
    return ModelManifest(
        key=key,
        written_by=dpatch.__version__,
        settings=settings.stored(),
        classes=list(classes),
        class_sizes=found.collection.class_sizes(len(classes)).tolist(),
        ranges=found.ranges,
        images=found.collection.shards,
        removed=found.collection.removed.tolist(),
        group_key=group_key_of(source),
        next_id=len(source),
        sides=sides_of(
            source.shapes(np.arange(len(source))) if isinstance(source, Tiles) else found.collection.sizes()
        ),
        labels_wholes=isinstance(source, Tiles) and not source.base.regions,
        failures=[*source.failures, *found.failures],
    )


@dataclass(frozen=True)
class Training:
    source: Source
    options: Mapping[str, Any]
    seen: Survey
    classes: list[Any]
    labels: np.ndarray
    recipes: dict[str, Settings]  # by name; `auto` chooses if there are several
    supplies: Supplies
    left_out: np.ndarray = field(
        default_factory=lambda: np.zeros(0, np.int64)
    )  # rows whose labels it may not see

    @staticmethod
    def of(source: Source, options: Mapping[str, Any]) -> "Training":
        options = recipe_options(source, options)
        if detects := options.get("task") == "anomaly":
            source = as_good(source)
        classes, labels = class_numbers(source)
        if len(classes) < 2 and not detects:
            raise InputError(
                f"all images are of the class {classes[0]!r}; give images of at least two classes, {ONE_CLASS_HINT}"
            )
        seen = survey(source, options.get("frames", "refuse"))
        options |= seen.options
        recipes = anomaly_recipes(seen, options) if detects else recipes_of(seen, len(classes), options)
        for settings in recipes.values():
            check_recipe(settings)
        used = {member.descriptor for settings in recipes.values() for member in settings.members()}
        if "network" in options and "network" not in used:
            raise InputError("the descriptor pixels uses no network; give the network without that recipe")
        return Training(source, options, seen, classes, labels, recipes, fetch_supplies(recipes.values()))

    @cached_property
    def key(self) -> str:
        recipes = list(map(recipe_key, self.recipes.values()))
        return digest(
            "fit",
            self.source.key,
            recipes,
            self.has_choice,
            self.may_turn,
            *supply_keys(self.supplies),
            *self.left_out.tolist(),
        )

    @property
    def first(self) -> Settings:
        return next(iter(self.recipes.values()))

    @property
    def may_turn(self) -> bool:
        """Whether it is left to `auto` to add mirrored or turned copies."""
        return self.first.preset == "auto" and not {"augment", "views"} & set(self.options)

    @property
    def has_choice(self) -> bool:
        return self.first.preset == "auto" and (len(self.recipes) > 1 or self.may_turn)

    def plan(self, settings: Settings | None = None) -> Plan:
        """Of the given recipe, or else of the first."""
        return plan(self.seen, len(self.classes), settings or self.first, self.supplies)

    def announce(self, job: Job) -> None:
        if self.first.task == "anomaly":
            return job.runner.note(f"Good images: {len(self.labels):,}")
        job.runner.note(f"Classes: {_counted(self.classes, np.bincount(self.labels).tolist())}")

    def ingest(self, job: Job, settings: Settings, rows: np.ndarray | None = None) -> Ingested:
        """All images, those that are `left_out` too; or some `rows`."""
        key = group_key_of(self.source)
        found = ingest_images(job, self.source, self.labels, self.seen, settings, rows=rows, group_key=key)
        if rows is None:
            refuse_losses(found, self.source, self.classes, self.labels)
            if (groups := found.collection.groups).total < len(found.collection):
                origin = (self.source.group_origin or "DICOM's PatientID") if groups.named else "equal images"
                job.runner.note(f"Groups: {groups.total:,}, from {origin}. No fold parts a group.")
        return found

    def kept(self, pool: Collection) -> Collection:
        return pool.without(self.left_out) if len(self.left_out) else pool

    def train(self, job: Job, settings: Settings) -> Model:
        """A model whose segments are in the job's store, and that is not committed yet."""
        found = self.ingest(job, settings)
        images = self.kept(found.collection)
        members, offsets = train_members(
            job, images, len(self.classes), settings, found.collection, self.supplies
        )
        manifest = first_manifest(
            self.key, self.source, self.classes, found._replace(collection=images), settings
        )
        return Model(job.store, manifest.but(members=list(map(MemberRecord.of, members)), offsets=offsets))
