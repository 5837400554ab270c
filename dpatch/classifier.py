"""The classifier, with scikit-learn's conventions."""

from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin

from dpatch.data.regions import shown_images
from dpatch.data.tiles import Tiles
from dpatch.errors import InputError, require_readable
from dpatch.estimator import PatchEstimator
from dpatch.model.model import Model
from dpatch.model.scale import samples_for
from dpatch.results import Cluster, Evaluation, Predictions, TileMap
from dpatch.runtime.scratch import Temporary
from dpatch.runtime.session import session
from dpatch.store.files import Location
from dpatch.verbs.decisive import to_explain
from dpatch.verbs.evaluate import evaluate
from dpatch.verbs.explain import explain
from dpatch.verbs.output import Output
from dpatch.verbs.predict import predict
from dpatch.verbs.slide_maps import tile_maps
from dpatch.verbs.top_clusters import top_clusters
from dpatch.verbs.validate import validate


class PatchClassifier(ClassifierMixin, PatchEstimator):
    """Classifies images by their patches. The keywords are the settings of docs/settings.md.

    `images` is a NumPy, Dask or xarray array (images, height, width[, channels]), a list of arrays of any
    sizes or of paths, or the path of a folder, a CSV file or a store. The work runs on the current Dask
    client if there is one, else in this process.

    The settings of a table, such as `where`, describe the one given to `fit`. Other methods take them as
    keywords, and otherwise use the columns named for `fit` where their table has them.

    After `fit`: `classes_`; `settings_`, the whole recipe; and `model_`, the stored model.
    """

    _TASK = "classify"

    _label_type: Any = None

    def fit(self, images: Any, labels: Any = None, groups: Any = None) -> Self:
        """Train in a new folder under `workdir`, which is deleted with this classifier. `save` keeps it.

        `groups` gives each image's patient or specimen, which no choice of a setting then parts.
        """
        training = self._training(images, labels, groups)
        self._label_type = getattr(labels, "dtype", None)
        self._fit(training)
        return self

    def classify(self, images: Any, **table: Any) -> Predictions:
        """Like `predict_proba`, but an unreadable image gets its error, and each tile its row."""
        with session(self._run) as job:
            return predict(job, self._reader, self._open(images, table), wholes=False)

    def predict_proba(self, images: Any, **table: Any) -> np.ndarray:
        """(images, classes), in the order of `classes_`. A tiled image gets the mean of its tiles'."""
        with session(self._run) as job:
            predictions = predict(job, self._reader, self._open(images, table))
        require_readable(predictions.failures)
        return predictions.probabilities

    def maps(self, images: Any, **table: Any) -> list[TileMap]:
        """For each tiled image, the classes' probabilities all over it. `dpatch.plot` draws one."""
        with session(self._run) as job:
            return tile_maps(job, self._reader, self._open(images, table))

    def predict(self, images: Any, **table: Any) -> np.ndarray:
        best = self.predict_proba(images, **table).argmax(axis=1)
        return self.classes_[best]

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
        model, source, target = self._to_evaluate(images, labels, groups, report, table)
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

    def explain(self, image: Any, rival: Any = None, box: Any = None) -> Any:
        """An `Explanation` of one image, a path or an array: its scores as sums over its patches.

        For a folder or a list of images, a list of them. `dpatch.plot` draws either. Of a tiled image it is
        that of the tile that decided most, in any `box`.
        """
        source, several = shown_images(image)
        with session(self._run) as job:
            found = explain(
                job, self._reader, *to_explain(job, self._reader, source, box), [rival] * len(source)
            )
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

    def score(self, images: Any, labels: Any = None, sample_weight: Any = None, **table: Any) -> float:
        """The share of right answers. Labels may also come with the images."""
        source = self._open(images, table, labels=labels, need_labels=True)
        with session(self._run) as job:
            predictions = predict(job, self._reader, samples := samples_for(job, self._reader, source))
        source = samples.as_wholes() if isinstance(samples, Tiles) else samples
        if labels is not None:
            require_readable(predictions.failures)
        truth = list(map(str, self.model_.known_as(source.labels or ()))) + [""] * len(source.failures)
        evaluation = Evaluation(predictions, truth)
        weights = None if sample_weight is None else np.asarray(sample_weight)[evaluation.counted]
        return float(np.average(evaluation.right, weights=weights))

    def _adopt(self, model: Model, folder: Temporary | None) -> Self:
        self.classes_ = np.array(model.classes)
        if isinstance(self._label_type, np.dtype) and self._label_type.kind != "U":
            typed = self.classes_.astype(self._label_type)
            self.classes_ = typed if typed.tolist() == model.classes else self.classes_
        return super()._adopt(model, folder)
