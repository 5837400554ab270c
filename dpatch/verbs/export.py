"""A copy of a model with only what prediction needs."""

from dataclasses import replace
from pathlib import PurePath
from typing import Any

import numpy as np

from dpatch.errors import StoreError
from dpatch.model.copies import copy_model
from dpatch.model.model import MemberRecord, Model
from dpatch.runtime.job import Job
from dpatch.store.files import Store, digest


def _refuse_disclosure(model: Model) -> None:
    for member in model.members:
        if what := member.head.discloses(np.array(model.manifest.class_sizes)):
            other = (
                "fit without voting (--rule fisher, on several images of each class), or " * model.classifies
            )
            raise StoreError(
                f"under the rule {member.head.settings.rule}, an export holds {what}, from which training images can "
                f"be rebuilt; {other}accept that with --include-patches"
            )


def _without_paths(settings: dict[str, Any]) -> dict[str, Any]:
    """A network keeps only its last name."""
    changes = {"network": lambda name: PurePath(name).name or "network", "partner": _without_paths}
    return {name: changes[name](value) if name in changes else value for name, value in settings.items()}  # type: ignore[operator]


def export(
    job: Job, model: Model, target: Store, overwrite: bool = False, include_patches: bool = False
) -> None:
    """Without pixels and file names; and without anything that images can be rebuilt from, unless that is accepted."""
    if not model.members:
        raise StoreError(
            f"{model.store} is for search alone, which needs its images; copy the folder instead"
        )
    if not include_patches:
        _refuse_disclosure(model)
    if model.manifest.removed and any(member.head.lookup for member in model.members):
        raise StoreError(f"{model.store} still holds patches of removed images; run `dpatch compact` first")
    records = [MemberRecord.of(replace(member, head=member.head.exported())) for member in model.members]
    lean = model.manifest.but(
        settings=_without_paths(model.manifest.settings),
        key=digest("export", model.manifest.key),
        classes=model.living_classes,
        members=[record.but(settings=_without_paths(record.settings)) for record in records],
        search=None,
        kinds=None,
        sides=model.sides,
        group_key="",
        images=[],
        failures=[],
        removed=[],
    )
    copy_model(job, Model(model.store, lean), target, "export", overwrite)
