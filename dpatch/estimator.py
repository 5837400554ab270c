"""What the classifier and the detector share, with scikit-learn's conventions."""

import copy
import dataclasses
import os
import warnings
from collections.abc import Sequence
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from dpatch.data.given import open_source
from dpatch.data.regions import shown_images
from dpatch.data.sources import Source
from dpatch.errors import DpatchWarning, InputError
from dpatch.model.copies import Packed, copy_model, temporary_copy
from dpatch.model.model import Model
from dpatch.model.searchable import Searchable, searchable
from dpatch.model.training import Training, training_samples
from dpatch.results import Audit
from dpatch.runtime.job import Job
from dpatch.runtime.runner import ThreadRunner
from dpatch.runtime.scratch import Temporary
from dpatch.runtime.session import session
from dpatch.settings import FIELDS, STAGE, Settings, checked
from dpatch.store.files import Location, Store
from dpatch.verbs import audit, info, search
from dpatch.verbs.add import add
from dpatch.verbs.embed import embed
from dpatch.verbs.fit import fit
from dpatch.verbs.output import Output
from dpatch.verbs.remove import remove
from dpatch.verbs.search_kind import examples_of, search_kind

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


_OF_THE_FOLDER = ("model_", "_folder", "_indexes")


class PatchEstimator(BaseEstimator, _Parameters):
    """A stored model behind scikit-learn's interface."""

    _TASK: ClassVar[str]

    model_: Model
    _indexes: dict[bool, Searchable]

    def _fit(self, training: Training) -> None:
        with session(self._run) as job:
            folder = job.temporary()
            self._adopt(fit(job, training, folder.store), folder)
        if failures := self.model_.manifest.failures:
            warnings.warn(
                f"left out {len(failures)} unreadable images, such as {': '.join(failures[0])}",
                DpatchWarning,
                stacklevel=3,
            )

    def transform(self, images: Any, pooled: bool = False, **table: Any) -> np.ndarray:
        """(images, n): a vector for each. `pooled` takes in the mirrored or turned views that the model pools."""
        with session(self._run) as job:
            return embed(job, self._reader, self._open(images, table), pooled)

    def search(self, image: Any, box: Any = None, k: int = 10, *, kind: bool = False) -> Any:
        """The `Matches`: k regions of the training images most like `image`, or its `box` (x, y, width, height).

        For a folder or a list of images, a list of them. With `kind`, they are of the same kind rather than the same
        thing, and all images and boxes, of which there may be a list, are examples for one search.
        """
        source, several = shown_images(image)
        if kind:
            boxes = list(box) if np.ndim(box) == 2 else [box]
            with session(self._run) as job:
                examples = examples_of(job, self._reader, source, boxes, k)
                return search_kind(job, self._searchable(job, True), examples, k)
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

    def add(
        self, images: Any, labels: Any = None, groups: Any = None, *, replace: bool = False, **table: Any
    ) -> Self:
        """Take the images that are new, and perhaps new classes, into the model's folder.

        With `replace`, those that it holds already are read again, and get the labels that they have now.
        """
        check_is_fitted(self)
        source = self._open(
            images,
            table,
            labels=labels,
            groups=groups,
            need_labels=self.model_.classifies,
            training=True,
            annotated=self.model_.detects,
        )
        with session(self._run) as job:
            grown = add(job, self.model_.store, source, self._reader.overrides, replace)
        return self._adopt(grown, self._folder)

    def remove(self, paths: Location | Sequence[Location], **table: Any) -> Self:
        """Take images out of the model's folder, by path or by folder. Arrays are called "image 0" and so on."""
        check_is_fitted(self)
        names = [paths] if isinstance(paths, str | os.PathLike) else paths
        with session(self._run) as job:
            return self._adopt(remove(job, self.model_.store, names, checked(table)), self._folder)

    def save(self, path: Location, *, overwrite: bool = False) -> None:
        """Copy the model to `path`. Another model there is replaced only with `overwrite`."""
        check_is_fitted(self)
        if Store.at(path) != self.model_.store:
            copy_model(self._local_job, self.model_, Store.at(path), overwrite=overwrite)

    def info(self) -> dict[str, Any]:
        check_is_fitted(self)
        return info.describe(self.model_.store)

    def _training(self, images: Any, labels: Any, groups: Any) -> Training:
        options, classifies = checked(self.get_params(deep=False)), self._TASK == "classify"
        if options.setdefault("task", self._TASK) != self._TASK:
            raise InputError(
                "PatchClassifier has the task classify, and PatchDetector anomaly; leave task out"
            )
        source = open_source(
            images,
            labels,
            groups=groups,
            need_labels=classifies,
            training=True,
            options=options,
            annotated=True,
        )
        with session(self._run) as job:
            return Training.of(training_samples(job, source, options), options)

    def _to_evaluate(
        self, images: Any, labels: Any, groups: Any, report: Location | None, table: dict[str, Any]
    ) -> tuple[Model, Source, Output | None]:
        """The report may take the place of none of its inputs."""
        model = self._reader
        source = self._open(images, table, labels=labels, groups=groups, need_labels=True)
        target = Output.at(report, inputs=[source.root, *source.paths, model.store.url]) if report else None
        return model, source, target

    def _open(self, images: Any, table: dict[str, Any], **keywords: Any) -> Source:
        """Images other than those of `fit`, with the table settings that a method was given."""
        check_is_fitted(self)
        if others := [name for name in checked(table) if STAGE[name] != "table"]:
            raise InputError(f"{others[0]} is no setting of a table; give it to {type(self).__name__}")
        options, fitted = (
            {"label_spellings": self.label_spellings, "tile": self.tile} | table,
            self.get_params(deep=False),
        )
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
        given, own = checked(self.get_params(deep=False)), self.model_.settings
        return self.model_.reading(
            {name: value for name, value in given.items() if value != getattr(own, name)}
        )

    def _searchable(self, job: Job, kinds: bool = False) -> Searchable:
        """Remembered, since the index of a read-only model lasts only as long as this object."""
        if not (index := self._indexes.get(kinds)):
            index = self._indexes[kinds] = searchable(job, self.model_, kinds)
            if index.folder is None and index.model.manifest.key == self.model_.manifest.key:
                self.model_ = index.model
        return dataclasses.replace(index, model=index.model.reading(self._reader.overrides))

    def _adopt(self, model: Model, folder: Temporary | None) -> Self:
        self._indexes = {}
        self.model_, self.settings_, self._folder = model, model.settings, folder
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
            self._adopt(model, folder)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """As through a pickle, but from folder to folder."""
        twin = object.__new__(type(self))
        twin.__setstate__(copy.deepcopy(self._without_model(), memo))
        if hasattr(self, "model_"):
            twin._adopt(*temporary_copy(self._local_job, self.model_))
        return twin

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array, tags.input_tags.three_d_array = False, True
        return tags
