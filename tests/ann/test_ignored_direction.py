"""Brightness is left out of an index whose queries all ignore it, and no distance notices."""

import numpy as np
import pytest

from dpatch import PatchClassifier
from dpatch.ann.index import Request
from dpatch.kernels.scores import Queries


@pytest.mark.parametrize("more", [{}, {"whiten": True, "position": 1.0}, {"reduction": "dct"}])
def test_distances_and_variance_are_those_of_the_whole_vectors(more):
    rng = np.random.default_rng(0)
    images = (rng.random((12, 14, 14, 1)) + rng.random((12, 1, 1, 1))).astype(np.float32) / 2
    settings = {"patch_size": 5, "dimensions": 12, "index": "exact", "points": "dense", **more}
    model = PatchClassifier("koelsch2004", **settings).fit(images[:10], np.arange(10) % 2)
    member = model.model_.members[0]
    vectors = np.concatenate([member.descriptor.describe(image).vectors for image in images[:10]])
    queries, index = member.descriptor.describe(images[11]).queries(), member.head.lookup[0]
    gaps = vectors - queries.rows[:, :1]
    truth = (gaps**2).sum(axis=2) - (np.einsum("qnd,qtd->qnt", gaps, queries.rows[:, 1:]) ** 2).sum(axis=2)

    (tier,) = index.tiers
    assert tier.variance == pytest.approx(vectors.var(axis=0).mean(), rel=0.01)
    np.testing.assert_allclose(index.search(queries, Request(1)).distances[:, 0], truth.min(axis=1), rtol=0.1)
    brighter = Queries.of(vectors[:20] + 3 * np.array(tier.ignored))
    assert index.search(brighter, Request(1)).distances.max() < 0.01 * tier.variance
