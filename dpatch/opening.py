"""Estimators for models on a disk: one that is there, or a new index of images."""

from typing import Any

from dpatch.classifier import PatchClassifier
from dpatch.data.given import open_source
from dpatch.detector import PatchDetector
from dpatch.model.model import Model
from dpatch.model.training import training_samples
from dpatch.runtime.session import session
from dpatch.settings import FIELDS, STAGE
from dpatch.store.files import Location, Store
from dpatch.verbs import index


def load(path: Location) -> Any:
    """The `PatchClassifier` or `PatchDetector` at `path`, as it is now. It is read from there as needed."""
    model = Model.open(path)
    return (PatchDetector if model.detects else PatchClassifier)(**model.manifest.settings)._adopt(
        model, None
    )


def index_images(images: Any, path: Location, *, overwrite: bool = False, **settings: Any) -> PatchClassifier:
    """Index images, which need no labels, at `path`. The result can search, audit, add and remove."""
    with session(PatchClassifier(**{name: settings.get(name) for name in FIELDS})._run) as job:
        source = training_samples(job, open_source(images, options=settings), settings)
        index.index_images(job, index.Indexing.of(source, settings), Store.at(path), overwrite)
    return load(path).set_params(**{name: settings[name] for name in settings if STAGE.get(name) == "run"})
