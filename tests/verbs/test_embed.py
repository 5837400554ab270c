import numpy as np
import pytest
import xarray

import dpatch
from dpatch import InputError, PatchClassifier
from dpatch.errors import ClusterError
from dpatch.verbs import embed
from tests.clusters import ok, refused
from tests.support import HISTOGRAMS, VOTING, cli, write_folder

FISHER = {"rule": "fisher", "views": "rotate", "clusters": 16, "patch_size": 5}


@pytest.mark.parametrize("recipe", [FISHER | {"views": "none"}, HISTOGRAMS, VOTING, None])
def test_the_nearest_vector_is_mostly_of_the_same_class(recipe, digits, tmp_path):
    if recipe:
        model = PatchClassifier(**recipe).fit(digits.train, digits.train_labels)
    else:
        model = dpatch.index_images(digits.train, tmp_path / "index")
    train, test = model.transform(digits.train), model.transform(digits.test)
    nearest = np.square(test[:, None] - train).sum(axis=2).argmin(axis=1)
    assert np.mean(digits.train_labels[nearest] == digits.test_labels) > 0.6
    assert np.array_equal(model.transform(digits.test[5:6]), test[5:6])


def test_pooled_vectors_ignore_turns(digits):
    model = PatchClassifier(**FISHER).fit(digits.train[:50], digits.train_labels[:50])
    images = [digits.test[0], np.rot90(digits.test[0])]
    assert np.matmul(*model.transform(images)) < 0.9 < 1.08 < np.matmul(*model.transform(images, pooled=True))
    with pytest.raises(InputError, match="image 1"):
        model.transform([digits.test[0], np.full((8, 8), np.nan)])


def test_the_command_marks_unreadable_images_and_resumes(digits, tmp_path, monkeypatch):
    model, output = tmp_path / "model", tmp_path / "vectors.npz"
    PatchClassifier(**FISHER).fit(digits.train[:50], digits.train_labels[:50]).save(model)
    folder, calls, embedded = (
        write_folder(tmp_path / "images", digits.test, digits.test_labels),
        [],
        embed._embedded,
    )
    expected = dpatch.load(model).transform(folder)
    (folder / "0/0.png").write_bytes(b"not an image")

    def failing(batch, member):
        calls.append(batch)
        if len(calls) == 7:
            raise ClusterError("interrupted")
        return embedded(batch, member)

    monkeypatch.setattr(embed, "_embedded", failing)
    assert "interrupted" in refused("embed", model, folder, "-o", output) and not output.exists()
    before = len(calls)
    assert cli("embed", model, folder, "-o", output).code == 1 and len(calls) - before < 4
    found = dict(np.load(output))
    assert (
        found["path"][0].endswith("0/0.png") and found["error"][0] and np.isnan(found["embedding"][0]).all()
    )
    assert np.array_equal(found["embedding"][1:], expected) and not found["error"][1:].any()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["images", "model", "vectors.npz"]
    (folder / "0/0.png").unlink()
    ok("embed", model, folder, "-o", output, "--workers", 2)
    assert np.array_equal(np.load(output)["embedding"], expected)
    assert ".npz" in refused("embed", model, folder, "-o", tmp_path / "vectors.csv")


def test_zarr_opens_in_xarray_and_replaces_only_its_own_kind(digits, folders, tmp_path):
    model, output = tmp_path / "model.zarr", tmp_path / "vectors.zarr"
    PatchClassifier(**FISHER).fit(digits.train[:50], digits.train_labels[:50]).save(model)
    for folder in folders:
        ok("embed", model, folder, "-o", output)
    found = xarray.open_zarr(output, consolidated=False)
    assert np.array_equal(found.embedding, dpatch.load(model).transform(list(found.path.values)))
    assert found.embedding.dims == ("image", "feature") and len(found.path) == len(digits.test)
    assert "other than vectors" in refused("embed", model, folders[1], "-o", model)
    assert dpatch.load(model).predict(digits.test[:1]).shape == (1,)
