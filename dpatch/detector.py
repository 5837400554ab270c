"""The detector of anomalies, with scikit-learn's conventions for novelty detection."""

import os
import warnings
from typing import Any, Self

import numpy as np

from dpatch.data.regions import shown_images
from dpatch.errors import DpatchWarning, require_readable
from dpatch.estimator import PatchEstimator
from dpatch.model.facts import threshold_facts
from dpatch.report.detector_text import shortfall
from dpatch.results import Detections, DetectorEvaluation
from dpatch.runtime.session import session
from dpatch.store.files import Location
from dpatch.verbs.decisive import to_explain
from dpatch.verbs.detect import detect
from dpatch.verbs.evaluate_detector import evaluate_detector
from dpatch.verbs.inspect import inspect
from dpatch.verbs.maps import score_maps


class PatchDetector(PatchEstimator):
    """Learns from good images alone, and flags those with a patch that lies far from all of theirs.

    Images and keywords are those of `PatchClassifier`. `false_alarms` may be changed after `fit`.

    After `fit`: `offset_`, the negative threshold; `strangest_`, the training images that may be defective;
    `settings_`, the whole recipe; and `model_`, the stored model.
    """

    _TASK = "anomaly"

    def fit(self, images: Any, labels: Any = None, groups: Any = None) -> Self:
        """All images must be good. `groups` gives each one's part or batch, against which it is then not scored."""
        self._fit(self._training(images, labels, groups))
        facts = threshold_facts(self.model_)
        if few := shortfall(facts):
            warnings.warn(few, DpatchWarning, stacklevel=2)
        if facts["suspects"]:
            message = f"set aside {facts['suspects']:,} images as probably defective; see strangest_"
            warnings.warn(message, DpatchWarning, stacklevel=2)
        return self

    @property
    def offset_(self) -> float:
        return -self._reader.whole_scores.threshold(self._reader.false_alarms)

    @property
    def strangest_(self) -> list[dict[str, Any]]:
        return threshold_facts(self._reader)["strangest"]

    def detect(self, images: Any, **table: Any) -> Detections:
        """Each image's decision, score (higher is stranger) and p-value, or why it was unreadable; or each tile's."""
        with session(self._run) as job:
            return detect(job, self._reader, self._open(images, table), wholes=False)

    def score_samples(self, images: Any, **table: Any) -> np.ndarray:
        """The negative score: the lower, the stranger. A tiled image gets that of its strangest tile."""
        with session(self._run) as job:
            detections = detect(job, self._reader, self._open(images, table))
        require_readable(detections.failures)
        return -detections.scores

    def decision_function(self, images: Any, **table: Any) -> np.ndarray:
        """Negative for an anomalous image."""
        return self.score_samples(images, **table) - self.offset_

    def predict(self, images: Any, **table: Any) -> np.ndarray:
        """1 for a normal image, and −1 for an anomalous one."""
        return np.where(self.decision_function(images, **table) < 0, -1, 1)

    def maps(self, images: Any, **table: Any) -> list[np.ndarray]:
        """For each image, the score of each of its pixels: (height, width) float32, higher where it is stranger."""
        with session(self._run) as job:
            return score_maps(job, self._reader, self._open(images, table))

    def explain(self, image: Any, box: Any = None) -> Any:
        """An `Inspection` of one image: its strange regions, each with the nearest good patch.

        For a folder or a list of images, a list of them. `dpatch.plot` draws either. Of a tiled image it is
        that of the strangest tile, in any `box`.
        """
        source, several = shown_images(image)
        with session(self._run) as job:
            found = inspect(job, self._reader, *to_explain(job, self._reader, source, box))
        return found if several else found[0]

    def evaluate(
        self,
        images: Any,
        labels: Any = None,
        *,
        groups: Any = None,
        positive: Any = None,
        masks: Location | None = None,
        report: Location | None = None,
        **table: Any,
    ) -> DetectorEvaluation:
        """Every label but `good` names a kind of defect, unless `positive` names the only one."""
        model, source, target = self._to_evaluate(images, labels, groups, report, table)
        with session(self._run) as job:
            return evaluate_detector(
                job, model, source, positive, target, os.fspath(masks) if masks else None
            )

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.estimator_type = "outlier_detector"
        return tags
