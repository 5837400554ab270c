"""Classify, index and search image collections by their small patches."""

import importlib
from typing import TYPE_CHECKING, Any

from dpatch.errors import ClusterError, DpatchError, DpatchWarning, InputError, StoreError

if TYPE_CHECKING:
    from dpatch.classifier import PatchClassifier
    from dpatch.data.dataset import open_store
    from dpatch.detector import PatchDetector
    from dpatch.opening import index_images, load
    from dpatch.patch_index import PatchIndex
    from dpatch.report.figures import plot
    from dpatch.runtime.clusters import local_cluster

__version__ = "0.3.0"

__all__ = [
    "ClusterError",
    "DpatchError",
    "DpatchWarning",
    "InputError",
    "PatchClassifier",
    "PatchDetector",
    "PatchIndex",
    "StoreError",
    "index_images",
    "load",
    "local_cluster",
    "open_store",
    "plot",
]

# These are imported on first use, so that the command line starts quickly.
_HOMES = {
    "PatchClassifier": "dpatch.classifier",
    "PatchDetector": "dpatch.detector",
    "load": "dpatch.opening",
    "index_images": "dpatch.opening",
    "plot": "dpatch.report.figures",
    "local_cluster": "dpatch.runtime.clusters",
    "PatchIndex": "dpatch.patch_index",
    "open_store": "dpatch.data.dataset",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'dpatch' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
