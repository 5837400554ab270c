"""What a store holds, as plain data."""

from typing import Any

import numpy as np

from dpatch.data.manifest import ImageManifest
from dpatch.heads.scoring import Member
from dpatch.model.model import Model
from dpatch.model.vector_index import VectorIndex
from dpatch.store.files import Store
from dpatch.store.manifest import ROOT, read_manifest, read_root
from dpatch.store.records import as_typed
from dpatch.verbs.detect import threshold_facts


def _member_facts(member: Member) -> dict[str, Any]:
    facts = {"rule": member.head.settings.rule, "patches_per_image": round(member.patches, 1)}
    return (
        facts
        | member.descriptor.facts()
        | member.head.facts()
        | ({} if member.gain is None else {"gain": member.gain})
    )


def _holds(model: Model) -> str:
    if model.manifest.images:
        return "the training images at working size, with their file names; `dpatch export` leaves those out"
    disclosed = [member.head.discloses(np.array(model.manifest.class_sizes)) for member in model.members]
    return ", but ".join(
        ["only what prediction needs: no pixels and no file names", *filter(None, disclosed)]
    )


def describe(store: Store) -> dict[str, Any]:
    kind, plain = read_root(store)[0], read_manifest(store)
    facts = {
        "path": store.url,
        "kind": kind,
        "format": store.read_json(ROOT)["attributes"]["dpatch"]["format"],
    }
    facts |= {"generation": plain["generation"], "bytes": store.size()}
    if kind == "index":
        return facts | VectorIndex.of(store, plain).facts()
    images = as_typed(plain, ImageManifest)
    facts |= {
        "images": images.image_count,
        "image_shards": len(images.images),
        "classes": images.classes,
        "value_ranges": images.ranges,
        "unreadable": [list(failure) for failure in images.failures],
    }
    if kind == "model":
        model = Model.of(store, plain)
        facts |= {
            "classes": model.classes,
            "holds": _holds(model),
            "removed_until_compacted": len(images.removed),
            "choice": model.manifest.choice,
            "members": list(map(_member_facts, model.members)),
            "settings": model.manifest.settings,
        }
        if model.detects:
            facts["detector"] = threshold_facts(model)
        if model.manifest.search:
            facts["search_index"] = (
                search := model.member(model.manifest.search)
            ).descriptor.facts() | search.head.facts()
    return facts
