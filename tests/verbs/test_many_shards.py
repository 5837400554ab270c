import json

import numpy as np

import dpatch
from tests.clusters import leftovers, ok


def test_a_model_of_5000_image_shards_lives_its_life(tmp_path, monkeypatch):
    rng, labels = np.random.default_rng(0), np.arange(5000) % 2
    images = rng.integers(0, 128, (5000, 6, 6), np.uint8) + 100 * labels.astype(np.uint8)[:, None, None]
    recipe = {"preset": "koelsch2004", "distance": "euclidean", "patch_size": 3, "kernel_width": 0.5}
    with monkeypatch.context() as patch:
        patch.setattr("dpatch.data.ingest.images_per_shard", lambda count, area: 1)
        model = dpatch.PatchClassifier(**recipe, workdir=tmp_path).fit(images, labels)
    path = tmp_path / model.model_.store.url
    assert model.info()["image_shards"] == 5000 and (path / "zarr.json").stat().st_size < 10**6
    assert model.score(images[:200], labels[:200]) == 1
    model.remove("image 17")
    ok("compact", path)
    facts = json.loads(ok("info", path, "--json"))
    assert (facts["images"], facts["image_shards"]) == (4999, 2) and leftovers(path) == []
    assert dpatch.load(path).score(images[:200], labels[:200]) == 1
