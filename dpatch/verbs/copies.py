"""Checking a store, and copying a model: whole, or with only what prediction needs."""

from functools import partial
from typing import Any

from dpatch.errors import StoreError
from dpatch.model.model import Model
from dpatch.runtime.jobs import writing
from dpatch.runtime.runner import Runner
from dpatch.store.files import Store, digest
from dpatch.store.manifest import Manifest, read_manifest
from dpatch.store.segments import copy_segment, faults_of, refs_in


def _distinct_refs(record: Manifest) -> list[Any]:
    return list({ref["segment"]: ref for ref in refs_in(record)}.values())


def verify(runner: Runner, store: Store) -> list[str]:
    """Read every file of a store, and say what is wrong with any."""
    refs = _distinct_refs(read_manifest(store))
    runner.reach([store.url])
    return [
        fault
        for faults in runner.map("verify-segments", [partial(faults_of, store, ref) for ref in refs])
        for fault in faults
    ]


def _copy(runner: Runner, model: Model, record: Manifest, target: Store, verb: str, overwrite: bool) -> None:
    if target.url.startswith(model.store.url + "/") or (target == model.store and verb == "export"):
        raise StoreError(f"{target} lies in the model itself; choose another path")
    with writing(target, "model", verb, runner, record["key"], overwrite) as writer:
        present = {ref["segment"] for ref in refs_in(writer.manifest) if not faults_of(target, ref)}
        missing = [ref for ref in _distinct_refs(record) if ref["segment"] not in present]
        runner.reach([model.store.url])
        runner.map("copy-segments", [partial(copy_segment, model.store, target, ref) for ref in missing])
        writer.commit(record)


def save(runner: Runner, model: Model, target: Store, overwrite: bool = False) -> None:
    if target != model.store:
        _copy(runner, model, model.record | {"retired": []}, target, "save", overwrite)


def export(runner: Runner, model: Model, target: Store, overwrite: bool = False) -> None:
    """Without pixels, file names, or anything else that prediction does not read."""
    if not model.members:
        raise StoreError(
            f"{model.store} is for search alone, which needs its images; copy the folder instead"
        )
    if model.record["removed"] and any("tiers" in member for member in model.members):
        raise StoreError(f"{model.store} still holds patches of removed images; run `dpatch compact` first")
    record = {name: value for name, value in model.record.items() if name != "search"}
    record |= {
        "key": digest("export", record["key"]),
        "classes": [
            label if size else None
            for label, size in zip(record["classes"], record["class_sizes"], strict=True)
        ],
        "members": [
            {**member, "histograms": []} if "linear" in member else member for member in model.members
        ],
    }
    _copy(
        runner,
        model,
        record | {name: [] for name in ("images", "failures", "removed", "retired")},
        target,
        "export",
        overwrite,
    )
