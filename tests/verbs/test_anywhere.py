"""Where a job runs changes nothing."""

import numpy as np
import pytest
from distributed import Client

import dpatch
from dpatch import PatchClassifier
from tests.clusters import Cluster
from tests.support import HISTOGRAMS, VOTING

# A routed index with tangents, and a log-linear partner: nearly every stage that there is.
RECIPE = VOTING | {
    "distance": "tangent",
    "index": "scan",
    "shard_size": 4000,
    "partner": {"rule": "loglinear", "distance": "euclidean", "clusters": HISTOGRAMS["clusters"]},
}


@pytest.fixture(scope="module")
def probabilities(folders):
    return lambda: PatchClassifier(**RECIPE).fit(folders[0]).predict_proba(folders[1])


@pytest.fixture(scope="module")
def in_one_process(probabilities):
    return probabilities()


def test_one_and_two_local_workers(probabilities, in_one_process):
    with dpatch.local_cluster(1) as client:
        assert np.array_equal(probabilities(), in_one_process)
        client.cluster.scale(2)
        client.wait_for_workers(2)
        assert np.array_equal(probabilities(), in_one_process)


def test_a_cluster_started_apart(probabilities, in_one_process, tmp_path):
    with Cluster(tmp_path) as cluster:
        cluster.sabotage()
        cluster.start_workers(2)
        with Client(cluster.address):
            assert np.array_equal(probabilities(), in_one_process)
        assert cluster.seen("records")
