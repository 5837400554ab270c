"""What a store holds, as plain data."""

from collections.abc import Sequence
from typing import Any

from dpatch.ann.lookup import Tier
from dpatch.model.model import Member, Model
from dpatch.store.files import Store
from dpatch.store.manifest import FORMAT, read_manifest, read_root


def describe_tiers(tiers: Sequence[Tier]) -> dict[str, Any]:
    """Probes and visits are means per query. The recall is that of the worst tier."""
    tunings = [tier["tuning"] for tier in tiers if "tuning" in tier]
    width = max((tuning["width"] for tuning in tunings), default=0)
    exact = [shard for tier in tiers if "tuning" not in tier for shard in tier["shards"]]
    return {
        "index": "nndescent" if width else "scan" if tunings else "exact",
        "vectors": sum(tier["count"] for tier in tiers),
        "dimensions": tiers[0]["dimensions"],
        "tiers": len(tiers),
        "shards": sum(len(tier["shards"]) for tier in tiers),
        "largest_shard": max(shard["count"] for tier in tiers for shard in tier["shards"]),
        "cells": sum(shard["cells"] for tier in tiers for shard in tier["shards"]),
        "probes": round(
            sum(tuning["probes"] for tuning in tunings) + sum(shard["cells"] for shard in exact), 1
        ),
        "shards_visited": round(sum(tuning["visits"] for tuning in tunings) + len(exact), 2),
        "walk_width": width,
        "recall": round(min((tuning["recall"] for tuning in tunings), default=1.0), 4),
    }


def _describe_member(member: Member) -> dict[str, Any]:
    settings, found = member["settings"], dict(member)
    facts = {"rule": settings["rule"], "patches_per_image": round(member["patches"], 1)}
    if "tiers" in member:
        facts |= {"distance": settings["distance"], **describe_tiers(member["tiers"])}
    else:
        facts["clusters"] = settings["clusters"]
    return facts | {
        name: found[name]
        for name in ("kernel_width", "prior_variance", "passes", "converged", "gain")
        if name in found
    }


def describe(store: Store) -> dict[str, Any]:
    kind, record = read_root(store)[0], read_manifest(store)
    facts = {"path": store.url, "kind": kind, "format": FORMAT, "generation": record["generation"]}
    facts["bytes"] = sum(store.files().values())
    if kind == "index":
        return facts | describe_tiers(record["tiers"])
    facts |= {
        "images": sum(shard["count"] for shard in record["images"]) - len(record.get("removed", ())),
        "image_shards": len(record["images"]),
        "classes": record["classes"],
        "value_ranges": record["ranges"],
        "unreadable": record["failures"],
    }
    if kind == "model":
        model = Model(store, record)
        facts |= {
            "classes": model.classes,
            "holds": "the training images at working size, with their file names; `dpatch export` leaves those out"
            if record["images"]
            else "only what prediction needs: no pixels and no file names",
            "removed_until_compacted": len(record["removed"]),
            "choice": record["choice"],
            "members": [_describe_member(member) for member in model.members],
            "settings": record["settings"],
        }
        if "search" in record:
            facts["search_index"] = describe_tiers(record["search"]["tiers"])
    return facts
