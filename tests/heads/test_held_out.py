import numpy as np
import pytest

from dpatch.data.given import open_source
from dpatch.model.calibration import Trainee
from dpatch.model.training import Training
from dpatch.runtime.job import Job
from dpatch.runtime.runner import ThreadRunner
from dpatch.store.files import Store
from tests.support import HISTOGRAMS, VOTING

RULES = ["nearest", "gaussian", "naive-bayes", "loglinear"]


@pytest.mark.parametrize("named", [True, False])
@pytest.mark.parametrize("recipe", [VOTING, *(HISTOGRAMS | {"rule": rule} for rule in RULES)])
def test_a_held_out_image_gains_nothing_from_its_group(recipe, named, digits, tmp_path):
    # Labels that mean nothing, and a twin for each image: a darker one of the same patient, or a mere copy.
    patients = np.tile(np.arange(50), 2)
    images = np.r_[digits.train[:50], digits.train[:50] // (1 + named) * (1 + named)]
    labels = np.random.default_rng(0).permutation(np.arange(50) % 2)[patients]
    training = Training.of(open_source(images, labels, groups=patients if named else None), recipe)
    job = Job(ThreadRunner()).within(Store.at(tmp_path))
    trainee = Trainee(job, training.ingest(job, training.first).collection, 2, training.first)
    assert trainee.held_out(np.arange(100)).error() > 0.3
