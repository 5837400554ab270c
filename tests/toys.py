"""A descriptor and a head from outside the package."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from dpatch.describe.base import Descriptor
from dpatch.heads.base import Evidence, Head
from dpatch.store.records import Record


def _brightest(part):
    return max(float(view.image.max()) for view in part.views())


@dataclass(frozen=True)
class Lines(Descriptor):
    """Each line of an image is a patch. Its vector is its pixels, in the place of its number."""

    class State(Record, frozen=True):
        white: float

    @property
    def dimensions(self):
        return self.settings.size**2

    def points(self, image):
        return np.array([[0, y, 0] for y in range(self.settings.size)], np.int16)

    def boxes(self, points, shape):
        return np.array([[0, y / shape[0], 1, 1 / shape[0]] for y in points[:, 1]])

    def vectors(self, image, points):
        size, lines = self.settings.size, points[:, 1]
        vectors = np.zeros((len(lines), size, size), np.float32)
        vectors[np.arange(len(lines)), lines] = image[lines, :size, 0] / self.state.white
        return vectors.reshape(len(lines), -1)

    def learn(self, training):
        tasks = [partial(_brightest, part) for part in training.parts]
        return Lines.State(max(training.job.runner.map("find-white", tasks)))


def _class_sums(part, classes):
    vectors, tags = part.load()
    return np.eye(classes)[tags[:, 1]].T @ vectors


@dataclass(frozen=True)
class Means(Head):
    """The class whose mean sum of vectors is nearest."""

    class State(Record, frozen=True):
        means: list[list[float]]

    @classmethod
    def fit(cls, training):
        tasks = [partial(_class_sums, part, training.classes) for part in training.parts]
        sums = training.job.runner.reduce("sum-vectors", tasks)
        return cls.of(training, Means.State((sums / np.maximum(training.class_sizes, 1)[:, None]).tolist()))

    def evidence(self, patches):
        means = np.array(self.state.means)
        return Evidence(patches, lambda: patches.vectors @ means.T, bias=-np.square(means).sum(axis=1) / 2)

    def discloses(self, class_sizes):
        return ""
