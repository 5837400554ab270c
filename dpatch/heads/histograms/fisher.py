"""The rule `fisher`: the log-linear model on Fisher vectors, whose mixture grows out of the codebook."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import sparse

from dpatch.ann.codebook import draw_sample
from dpatch.describe.base import Descriptor, PatchSet
from dpatch.describe.training import TrainingPatches
from dpatch.features.fisher import FisherCoder, Mixture, scale_groups
from dpatch.heads.histograms.head import codebook_effort
from dpatch.heads.histograms.linear import Linear
from dpatch.runtime.cache import CACHE, arrays_of, key_of
from dpatch.store.files import Store, digest
from dpatch.store.records import Record
from dpatch.store.segments import Ref, write_segment

_EM_STEPS = 4

# The last value of each row, which gives every class a bias.
_CONSTANT = np.float32(0.3)


def _bins(scales: int, clusters: int, dimensions: int) -> int:
    return len(scale_groups(scales)) * clusters * (2 * dimensions + 1) + 1


def _sums(store: Store, sample: Ref, mixture: Mixture) -> np.ndarray:
    vectors = arrays_of(store, sample)["vectors"]
    return FisherCoder(mixture).sums(vectors, np.zeros(len(vectors)))[0]


def _learn_mixture(training: TrainingPatches, codebook: Ref) -> Ref:
    """By EM, on the sample that the codebook was learned from."""
    job, centres = training.job, arrays_of(training.job.store, codebook)["centres"]
    pools = draw_sample(
        job.journal,
        training.key,
        training.parts,
        centres.shape,
        training.settings.seed,
        False,
        codebook_effort(training.settings),
    )
    tasks, mixture = [partial(_sums, job.store, pool["vectors"]) for pool in pools], Mixture.around(centres)
    for step in range(steps := _EM_STEPS if len(centres) > 1 else 1):
        job.runner.progress("learn-mixture", step, steps)
        mixture = Mixture.of(job.runner.reduce("learn-mixture", tasks, mixture, quiet=True, resident=True))
    job.runner.progress("learn-mixture", steps, steps)
    return write_segment(job.store, "mixture", mixture._asdict())


@dataclass(frozen=True)
class Fisher(Linear):
    class State(Linear.State, frozen=True, kw_only=True):
        mixture: Ref
        scales: int

    calibration_patches = 30_000_000
    always_dense = True

    @classmethod
    def started(cls, training: TrainingPatches, codebook: Ref) -> Record:
        learn = partial(_learn_mixture, training, codebook)
        mixture = training.job.journal.once("learn-mixture", digest(codebook), learn)
        return Fisher.State(codebook=codebook, mixture=mixture, scales=training.descriptor.scales)

    @classmethod
    def bins_for(cls, descriptor: Descriptor) -> int:
        return _bins(descriptor.scales, descriptor.settings.clusters, descriptor.dimensions)

    @property
    def bins(self) -> int:
        return _bins(self.state.scales, *self._coder().mixture.means.shape)

    def _coder(self) -> FisherCoder:
        mixture = Mixture(**arrays_of(self.store, self.state.mixture))
        key = ("coder", *key_of(self.store, self.state.mixture))
        return CACHE.get(
            key, partial(FisherCoder, mixture, self.state.scales), lambda _: 20 * mixture.means.nbytes
        )

    def pooler(self) -> Callable[[PatchSet, slice], np.ndarray]:
        coder = self._coder()
        return lambda patches, span: np.append(
            coder.vector(patches.vectors[span], patches.scales[span]), _CONSTANT
        )

    def _shares(self, patches: PatchSet, histograms: sparse.csr_array) -> np.ndarray:
        fitted, coder = self.state.fitted, self._coder()
        weights, usual = self._rule(fitted.rule).weights[:-1], arrays_of(self.store, fitted.mean)["mean"][:-1]
        return np.concatenate(
            [
                coder.shares(patches.vectors[span], patches.scales[span], weights, usual)
                for span in patches.spans()
            ]
        )

    def cluster_weights(self) -> tuple[np.ndarray, np.ndarray] | None:
        """A cluster speaks through its residuals, so its weight is the length of all of theirs."""
        means, weights = self._coder().mixture.means, self._rule(self.state.fitted.rule).weights[:-1]
        blocks = weights.reshape(-1, len(means), 2 * means.shape[1] + 1, self.classes)
        return (
            (means.astype(np.float32), np.sqrt(np.square(blocks).sum(axis=(0, 2))))
            if len(means) > 1
            else None
        )
