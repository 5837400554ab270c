"""Taking images out of a model's answers."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from dpatch.data.given import spellings
from dpatch.errors import InputError
from dpatch.model.generations import commit_generation, current, unchanged, without
from dpatch.model.model import Model
from dpatch.runtime.job import Job
from dpatch.store.files import Location, Store, digest


def _matching(paths: Sequence[str], wanted: Sequence[Sequence[str]]) -> np.ndarray:
    """Which paths are named, or lie in a folder that is. Each wanted thing must match under some spelling."""
    names = {name for spelled in wanted for name in spelled}
    matched: set[str] = set()
    going = np.zeros(len(paths), np.bool_)
    for row, path in enumerate(paths):
        parts = path.split("/")
        if found := names.intersection("/".join(parts[:length]) for length in range(1, len(parts) + 1)):
            going[row] = True
            matched |= found
    if unknown := [spelled[0] for spelled in wanted if matched.isdisjoint(spelled)]:
        more = f", nor {len(unknown) - 1} more of these" if len(unknown) > 1 else ""
        raise InputError(
            f"the model holds no image {unknown[0]}{more}; name images by the paths that they were added under"
        )
    return going


def remove(
    job: Job, store: Store, paths: Sequence[Location], options: Mapping[str, Any] | None = None
) -> Model:
    """Each path is an image, a folder, a CSV file or a store. Images and folders need not exist any more."""
    with job.writing(store, "model", "remove") as (job, writer):
        model, wanted = current(writer), [spelled for path in paths for spelled in spellings(path, options)]
        old, change = model.manifest, digest("remove", wanted)
        if old.change == change:
            return unchanged(writer)
        named = _matching([*model.images.paths(), *(path for path, _ in old.failures)], wanted)
        going, forgotten = np.split(named, [len(model.images)])
        failures = [failure for failure, gone in zip(old.failures, forgotten, strict=True) if not gone]
        shrunk = without(job, model, model.images.ids[going])
        return commit_generation(writer, shrunk.but(change=change, failures=failures))
