"""The one place that knows format 1. Its segments are valid as they are, so only the manifest is translated."""

from typing import Any

Plain = dict[str, Any]


def _tier(old: Plain, has_tangents: bool = False) -> Plain:
    shards = [shard | {"graph": shard["rows"] if old["graph"] else None} for shard in old["shards"]]
    tier: Plain = _picked(old, "count", "dimensions", "variance", "router") | {"shards": shards}
    if tuning := old.get("tuning"):
        tier["tuning"] = _picked(tuning, "efforts", "width", "recall", "probes", "visits")
        # With tangents, or past 256 dimensions, it was tuned in floats, so the likely rounding was never tried.
        tier["tuning"]["worst_rounding"] = tuning.get("sure", True) or has_tangents or old["dimensions"] > 256
    return tier


def _head(old: Plain) -> Plain:
    if "tiers" in old:
        tiers = [_tier(tier, old["settings"].get("distance") == "tangent") for tier in old["tiers"]]
        return _picked(old, "variance", "kernel_width") | {"tiers": tiers}
    head = _picked(old, "codebook", "histograms")
    if "linear" in old:
        head["fitted"] = _picked(old, "prior_variance", "passes", "converged") | {"rule": old["linear"]}
    return head


def _member(old: Plain) -> Plain:
    return _picked(old, "settings", "patches", "gain") | {
        "descriptor": _picked(old, "projection"),
        "head": _head(old),
    }


def _picked(record: Plain, *names: str) -> Plain:
    return {name: record[name] for name in names if name in record}


def migrated(kind: str, manifest: Plain) -> Plain:
    if kind == "index":
        tiers, frame = list(map(_tier, manifest["tiers"])), _picked(manifest, "centre")
        return _picked(manifest, "key", "generation", "options", "classes") | {"tiers": tiers, "frame": frame}
    if kind == "model":
        search = _member(manifest["search"]) if "search" in manifest else None
        return manifest | {
            "members": list(map(_member, manifest["members"])),
            "search": search,
            "clips": False,
        }
    return manifest
