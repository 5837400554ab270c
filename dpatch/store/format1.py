"""The one place that knows format 1."""

from typing import Any


def migrated(kind: str, manifest: dict[str, Any]) -> dict[str, Any]:
    return manifest
