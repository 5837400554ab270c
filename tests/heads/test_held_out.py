import numpy as np
import pytest

from dpatch.data.folds import deal
from dpatch.data.sources import open_source
from dpatch.model.calibration import Trainee
from dpatch.model.training import Training
from dpatch.runtime.job import Job
from dpatch.runtime.runner import ThreadRunner
from dpatch.store.files import Store
from tests.support import HISTOGRAMS, VOTING


@pytest.mark.parametrize(
    "recipe", [VOTING, HISTOGRAMS | {"rule": "nearest"}, HISTOGRAMS | {"rule": "gaussian"}]
)
def test_a_held_out_image_gains_nothing_from_its_fold(recipe, digits, tmp_path):
    # Labels that mean nothing, and each image's twin in its own fold.
    labels = np.arange(100) % 2
    folds, images = deal(labels, 2, 0), digits.train[:100].copy()
    for rows in (
        np.flatnonzero((folds == fold) & (labels == label)) for fold in range(5) for label in (0, 1)
    ):
        images[rows[1::2]] = images[rows[:-1:2]] // 2 * 2
    training, job = (
        Training.of(open_source(images, labels), recipe),
        Job(ThreadRunner()).within(Store.at(tmp_path)),
    )
    trainee = Trainee(job, training.ingest(job, training.first).collection, 2, training.first)
    assert np.array_equal(trainee.patches.folds.numbers, folds)
    assert trainee.held_out(np.arange(100)).error() > 0.3


@pytest.mark.parametrize("seed", range(20))
def test_no_fold_takes_a_whole_class(seed):
    rng = np.random.default_rng(seed)
    sizes = rng.integers(1, rng.choice([4, 40, 4000]), rng.integers(2, 30))
    labels = np.repeat(np.arange(len(sizes)), sizes)
    folds = deal(labels, len(sizes), seed)
    assert (folds[sizes[labels] == 1] == -1).all() and np.count_nonzero(folds >= 0) <= 6000
    for fold in range(folds.max() + 1):
        assert (folds == fold).any() and len(np.unique(labels[folds != fold])) == len(sizes)
