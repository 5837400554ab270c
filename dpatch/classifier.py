"""The classifier, with scikit-learn's conventions."""

import copy
import dataclasses
import os
import warnings
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from dpatch.data.regions import shown_images
from dpatch.data.sources import Source, open_source
from dpatch.errors import DpatchWarning, InputError
from dpatch.model.copies import Packed, copy_model, temporary_copy
from dpatch.model.model import Model
from dpatch.model.searchable import Searchable, searchable
from dpatch.model.training import Training
from dpatch.results import Audit, Cluster, Evaluation, Predictions
from dpatch.runtime.job import Job
from dpatch.runtime.runner import ThreadRunner
from dpatch.runtime.scratch import Temporary
from dpatch.runtime.session import session
from dpatch.settings import FIELDS, STAGE, Settings, checked
from dpatch.store.files import Location, Store
from dpatch.verbs import audit, index, info, search
from dpatch.verbs.add import add
from dpatch.verbs.embed import embed
from dpatch.verbs.evaluate import evaluate
from dpatch.verbs.explain import explain
from dpatch.verbs.fit import fit
from dpatch.verbs.output import Output
from dpatch.verbs.predict import predict
from dpatch.verbs.remove import remove
from dpatch.verbs.top_clusters import top_clusters
from dpatch.verbs.validate import validate

# One keyword for each setting. None leaves it to the preset.
_Parameters: Any = dataclasses.make_dataclass(
    "_Parameters",
    [
        (name, Any, dataclasses.field(default="auto" if name == "preset" else None, kw_only=name != "preset"))
        for name in FIELDS
    ],
    eq=False,
    repr=False,
)


_OF_THE_FOLDER = ("model_", "_folder", "_index")


class PatchClassifier(ClassifierMixin, BaseEstimator, _Parameters):
    """Classifies images by their patches. The keywords are the settings of docs/settings.md.

    `images` is a NumPy, Dask or xarray array (images, height, width[, channels]), a list of arrays of any
    sizes or of paths, or the path of a folder, a CSV file or a store. The work runs on the current Dask
    client if there is one, else in this process.

    The settings of a table, such as `where`, describe the one given to `fit`. Other methods take them as
    keywords, and otherwise use the columns named for `fit` where their table has them.

    After `fit`: `classes_`; `settings_`, the whole recipe; and `model_`, the stored model.
    """

    model_: Model
    _index: Searchable | None

    def fit(self, images: Any, labels: Any = None, groups: Any = None) -> Self:
        """Train in a new folder under `workdir`, which is deleted with this classifier. `save` keeps it.

        `groups` gives each image's patient or specimen, which no choice of a setting then parts.
        """
        training = self._training(images, labels, groups)
        with session(self._run) as job:
            folder = job.temporary()
            self._adopt(fit(job, training, folder.store), folder, getattr(labels, "dtype", None))
        if failures := self.model_.manifest.failures:
            warnings.warn(
                f"left out {len(failures)} unreadable images, such as {': '.join(failures[0])}",
                DpatchWarning,
                stacklevel=2,
            )
        return self

    def classify(self, images: Any, **table: Any) -> Predictions:
        """Like `predict_proba`, but an unreadable image gets its error in place of raising it."""
        with session(self._run) as job:
            return predict(job, self._reader, self._open(images, table))

    def predict_proba(self, images: Any, **table: Any) -> np.ndarray:
        """(images, classes), in the order of `classes_`."""
        predictions = self.classify(images, **table)
        if predictions.failures:
            raise InputError(": ".join(predictions.failures[0]))
        return predictions.probabilities

    def predict(self, images: Any, **table: Any) -> np.ndarray:
        best = self.predict_proba(images, **table).argmax(axis=1)
        return self.classes_[best]

    def transform(self, images: Any, pooled: bool = False, **table: Any) -> np.ndarray:
        """(images, n): a vector for each. `pooled` takes in the mirrored or turned views that the model pools."""
        source = self._open(images, table)
        with session(self._run) as job:
            vectors, errors = embed(job, self._reader, source, pooled)
        if failures := [*filter(all, zip(source.paths, errors, strict=True)), *source.failures]:
            raise InputError(": ".join(failures[0]))
        return vectors

    def evaluate(
        self,
        images: Any,
        labels: Any = None,
        *,
        groups: Any = None,
        positive: Any = None,
        report: Location | None = None,
        **table: Any,
    ) -> Evaluation:
        """`report` names an HTML file to write, with the worst mistakes explained."""
        model, source = (
            self._reader,
            self._open(images, table, labels=labels, groups=groups, need_labels=True),
        )
        target = Output.at(report, inputs=[source.root, *source.paths, model.store.url]) if report else None
        with session(self._run) as job:
            return evaluate(job, model, source, positive, target)

    def validate(
        self,
        images: Any,
        labels: Any = None,
        groups: Any = None,
        *,
        folds: int = 5,
        positive: Any = None,
        report: Location | None = None,
    ) -> Evaluation:
        """Cross-validate `fit`, with no group on both sides of a fold. This classifier stays as it is."""
        training = self._training(images, labels, groups)
        target = Output.at(report, inputs=[training.source.root, *training.source.paths]) if report else None
        with session(self._run) as job:
            return validate(job, training, folds, positive, report=target)

    def explain(self, image: Any, rival: Any = None) -> Any:
        """An `Explanation` of one image, a path or an array: its scores as sums over its patches.

        For a folder or a list of images, a list of them. `dpatch.plot` draws either.
        """
        source, several = shown_images(image)
        with session(self._run) as job:
            found = explain(job, self._reader, source, range(len(source)), [rival] * len(source))
        return found if several else found[0]

    def top_clusters(self, count: int = 4) -> list[Cluster]:
        """The clusters that a linear rule weighs most for each class, with member patches."""
        self._reader.require_images()
        if not any(member.head.cluster_weights() for member in self.model_.members):
            raise InputError(
                "this model weighs no clusters; fit one on pixels, with the rule fisher or loglinear"
            )
        with session(self._run) as job:
            return top_clusters(job, self.model_, count)

    def search(self, image: Any, box: Sequence[float] | None = None, k: int = 10) -> Any:
        """The `Matches`: k training images that hold something most like `image`, or its `box` (x, y, width, height).

        For a folder or a list of images, a list of them.
        """
        source, several = shown_images(image)
        queries = search.queries_of(source, self._reader, box, k)
        with session(self._run) as job:
            found = [search.search(job, self._searchable(job), query) for query in queries]
        return found if several else found[0]

    def audit(self, images: Any = None, similarity: float | None = None, **table: Any) -> Audit:
        """Near-duplicates among the training images and between them and `images`; and doubtful labels."""
        least = audit.threshold_for(self._reader, similarity)
        others = None if images is None else self._open(images, table)
        with session(self._run) as job:
            return audit.audit(job, self._searchable(job), least, others)

    def score(self, images: Any, labels: Any = None, sample_weight: Any = None, **table: Any) -> float:
        """The share of right answers. Labels may also come with the images."""
        source = self._open(images, table, labels=labels, need_labels=True)
        with session(self._run) as job:
            predictions = predict(job, self._reader, source)
        if labels is not None and predictions.failures:
            raise InputError(": ".join(predictions.failures[0]))
        truth = list(map(str, self.model_.known_as(source.labels or ()))) + [""] * len(source.failures)
        evaluation = Evaluation(predictions, truth)
        weights = None if sample_weight is None else np.asarray(sample_weight)[evaluation.counted]
        return float(np.average(evaluation.right, weights=weights))

    def add(
        self, images: Any, labels: Any = None, groups: Any = None, *, replace: bool = False, **table: Any
    ) -> Self:
        """Take the images that are new, and perhaps new classes, into the model's folder.

        With `replace`, those that it holds already are read again, and get the labels that they have now.
        """
        check_is_fitted(self)
        source = self._open(
            images, table, labels=labels, groups=groups, need_labels=bool(self.model_.members), training=True
        )
        with session(self._run) as job:
            grown = add(job, self.model_.store, source, self._reader.overrides, replace)
        return self._adopt(grown, self._folder, self.classes_.dtype)

    def remove(self, paths: Location | Sequence[Location], **table: Any) -> Self:
        """Take images out of the model's folder, by path or by folder. Arrays are called "image 0" and so on."""
        check_is_fitted(self)
        names = [paths] if isinstance(paths, str | os.PathLike) else paths
        with session(self._run) as job:
            return self._adopt(
                remove(job, self.model_.store, names, checked(table)), self._folder, self.classes_.dtype
            )

    def save(self, path: Location, *, overwrite: bool = False) -> None:
        """Copy the model to `path`. Another model there is replaced only with `overwrite`."""
        check_is_fitted(self)
        if Store.at(path) != self.model_.store:
            copy_model(self._local_job, self.model_, Store.at(path), overwrite=overwrite)

    def info(self) -> dict[str, Any]:
        check_is_fitted(self)
        return info.describe(self.model_.store)

    def _training(self, images: Any, labels: Any, groups: Any) -> Training:
        options = self.get_params(deep=False)
        source = open_source(images, labels, groups=groups, need_labels=True, training=True, options=options)
        return Training.of(source, options)

    def _open(self, images: Any, table: dict[str, Any], **keywords: Any) -> Source:
        """Images other than those of `fit`, with the table settings that a method was given."""
        check_is_fitted(self)
        if others := [name for name in checked(table) if STAGE[name] != "table"]:
            raise InputError(f"{others[0]} is no setting of a table; give it to PatchClassifier")
        options, fitted = {"label_spellings": self.label_spellings} | table, self.get_params(deep=False)
        return open_source(images, classes=self.model_.classes, options=options, preferred=fitted, **keywords)

    @property
    def _run(self) -> Settings:
        return Settings.of({name: getattr(self, name) for name in FIELDS if STAGE[name] == "run"})

    @property
    def _local_job(self) -> Job:
        return Job(ThreadRunner(), self._run.workdir)

    @property
    def _reader(self) -> Model:
        """The model, reading files as the parameters now say."""
        check_is_fitted(self)
        return self.model_.reading(self.get_params(deep=False))

    def _searchable(self, job: Job) -> Searchable:
        """Remembered, since the index of a read-only model lasts only as long as this object."""
        if self._index is None:
            self._index = searchable(job, self.model_)
            if self._index.folder is None and self._index.model.manifest.key == self.model_.manifest.key:
                self.model_ = self._index.model
        return dataclasses.replace(self._index, model=self._index.model.reading(self.get_params(deep=False)))

    def _adopt(self, model: Model, folder: Temporary | None, label_type: Any = None) -> Self:
        self._index = None
        self.model_, self.settings_, self._folder = model, model.settings, folder
        self.classes_ = np.array(model.classes)
        if isinstance(label_type, np.dtype) and label_type.kind != "U":
            typed = self.classes_.astype(label_type)
            self.classes_ = typed if typed.tolist() == model.classes else self.classes_
        return self

    def _without_model(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name not in _OF_THE_FOLDER}

    def __getstate__(self) -> dict[str, Any]:
        """The model travels inside the pickle, so the copy is whole wherever it goes, and changes alone."""
        return self._without_model() | ({"model_": Packed.of(self.model_)} if hasattr(self, "model_") else {})

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if packed := state.get("model_"):
            model, folder = packed.unpacked(self._local_job)
            self._adopt(model, folder, self.classes_.dtype)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """As through a pickle, but from folder to folder."""
        twin = object.__new__(type(self))
        twin.__setstate__(copy.deepcopy(self._without_model(), memo))
        if hasattr(self, "model_"):
            twin._adopt(*temporary_copy(self._local_job, self.model_), self.classes_.dtype)
        return twin

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array, tags.input_tags.three_d_array = False, True
        return tags


def load(path: Location) -> PatchClassifier:
    """The model at `path`, as it is now. It is read from there as needed."""
    model = Model.open(path)
    return PatchClassifier(**model.manifest.settings)._adopt(model, None)


def index_images(images: Any, path: Location, *, overwrite: bool = False, **settings: Any) -> PatchClassifier:
    """Index images, which need no labels, at `path`. The result can search, audit, add and remove."""
    with session(PatchClassifier(**{name: settings.get(name) for name in FIELDS})._run) as job:
        source = open_source(images, options=settings)
        index.index_images(job, index.Indexing.of(source, settings), Store.at(path), overwrite)
    return load(path).set_params(**{name: settings[name] for name in settings if STAGE.get(name) == "run"})
