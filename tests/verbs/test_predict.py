import dask.config
import pytest

from dpatch import images
from dpatch.data.given import open_source
from dpatch.errors import ClusterError
from dpatch.model.model import Model
from dpatch.runtime.job import Job
from dpatch.runtime.runner import ThreadRunner
from dpatch.verbs.predict_csv import Predicting, stream_csv
from tests.clusters import ok, refused
from tests.support import HISTOGRAMS, write_folder


@pytest.fixture(scope="module")
def model(folders, tmp_path_factory):
    """Of three kinds of stage: two members, of which one has a routed index."""
    import dpatch

    path, partner = tmp_path_factory.mktemp("predict") / "model", {"rule": "kernel", "shard_size": 4000}
    dpatch.PatchClassifier(**HISTOGRAMS, partner=partner).fit(folders[1]).save(path)
    return path


@pytest.fixture
def decoded(monkeypatch):
    """The paths that are decoded, in many small waves. Decoding fails after `decoded.limit` of them."""

    class Paths(list):
        limit = None

    paths, decode = Paths(), images.decode

    def counting(path, **options):
        if paths.limit and len(paths) >= paths.limit:
            raise ClusterError("interrupted")
        paths.append(path)
        return decode(path, **options)

    monkeypatch.setattr(images, "decode", counting)
    monkeypatch.setattr("dpatch.heads.histograms.head._TASK_PATCHES", 500)
    monkeypatch.setattr("dpatch.ann.lookup._WAVE", 2)
    with dask.config.set({"num_workers": 2, "dpatch.checkpoint-seconds": 0}):
        yield paths


@pytest.mark.parametrize("cache", [2**30, 0])
def test_rows_leave_early_and_each_image_is_decoded_once(model, folders, decoded, monkeypatch, cache):
    monkeypatch.setattr("dpatch.runtime.runner.cache_for", lambda memory: cache)
    progress, source = [], open_source(folders[1])
    job = Job(ThreadRunner())
    stream_csv(job, Predicting.of(job, Model.open(model), source), lambda _: progress.append(len(decoded)))
    assert sorted(decoded) == source.paths and progress[0] <= 20


def test_an_interrupted_prediction_goes_on_where_it_was(model, digits, decoded, tmp_path):
    folder, output = write_folder(tmp_path / "images", digits.test, digits.test_labels), tmp_path / "out.csv"
    whole = ok("predict", model, folder)
    decoded.clear()
    decoded.limit = 70
    assert "interrupted" in refused("predict", model, folder, "-o", output) and not output.exists()
    decoded.clear()
    ok("predict", model, folder, "-o", output)
    assert output.read_text() == whole and len(decoded) == 40
    assert sorted(path.name for path in tmp_path.iterdir()) == ["images", "out.csv"]


def test_rows_of_images_that_changed_are_not_kept(model, digits, decoded, tmp_path):
    folder, output = write_folder(tmp_path / "images", digits.test, digits.test_labels), tmp_path / "out.csv"
    decoded.limit = 70
    refused("predict", model, folder, "-o", output)
    write_folder(folder, digits.train[:100], digits.test_labels)
    decoded.limit = None
    ok("predict", model, folder, "-o", output)
    assert output.read_text() == ok("predict", model, folder)
