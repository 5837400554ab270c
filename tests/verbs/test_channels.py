"""Images of many channels, from the command line and Python."""

import json

import numpy as np
import pytest
import tifffile

import dpatch
from dpatch import InputError, PatchClassifier
from tests.clusters import ok, refused
from tests.networks.checkpoints import random_checkpoint, write_checkpoint
from tests.support import flags

FISHER = {"rule": "fisher", "views": "none", "clusters": 16, "stride": 3}


def bands(kind, seed, count=5):
    """Only the last two channels tell the kinds apart, and their mean does not."""
    planes = np.random.default_rng(seed).integers(100, 900, (24, 24, count)).astype(np.uint16)
    planes[:, :, -1 - kind] += 300
    return planes


@pytest.mark.parametrize("with_network", [False, True])
def test_many_channels_are_all_kept(with_network, tmp_path):
    labels = [0, 1] * 15
    images = [bands(kind, seed) for seed, kind in enumerate(labels)]
    options = (
        {"network": write_checkpoint(tmp_path / "net", *random_checkpoint()), "rule": "fisher"}
        if with_network
        else {}
    )
    classifier = PatchClassifier(**options).fit(images[:20], labels[:20])
    assert classifier.score(images[20:], labels[20:]) == 1 and classifier.settings_.bands == 5
    assert (
        dpatch.plot(classifier.explain(images[0])).encoded()
        and classifier.search(images[3], k=1)[0].path == "image 3"
    )
    with pytest.raises(InputError, match="has 3 channels, and the model takes 5 channels"):
        classifier.predict([images[0][:, :, :3]])


def test_channels_are_chosen_by_number_or_name(tmp_path):
    names = ["DAPI", "CD3", "CD8", "PanCK", "Ki67"]

    def write(path, planes, order):
        path.parent.mkdir(parents=True, exist_ok=True)
        metadata = {"axes": "CYX", "Channel": {"Name": [names[n] for n in order]}}
        tifffile.imwrite(
            path, planes.transpose(2, 0, 1)[order], ome=True, photometric="minisblack", metadata=metadata
        )

    for seed in range(12):
        write(tmp_path / f"train/{seed % 2}/{seed}.ome.tif", bands(seed % 2, seed), [0, 1, 2, 3, 4])
        write(tmp_path / f"test/{seed % 2}/{seed}.ome.tif", bands(seed % 2, 50 + seed), [4, 3, 2, 1, 0])
    ok("fit", tmp_path / "train", tmp_path / "named", "--channels", "panck, Ki67", *flags(FISHER))
    assert json.loads(ok("evaluate", tmp_path / "named", tmp_path / "test", "--json"))["errors"] == 0
    ok("fit", tmp_path / "train", tmp_path / "numbered", "--channels", "3,4", *flags(FISHER))
    assert ok("predict", tmp_path / "named", tmp_path / "train") == ok(
        "predict", tmp_path / "numbered", tmp_path / "train"
    )
    ok("fit", tmp_path / "train", tmp_path / "all", *flags(FISHER))
    assert json.loads(ok("evaluate", tmp_path / "all", tmp_path / "test", "--json"))["errors"] == 0
    assert "(DAPI, CD3, CD8, PanCK, Ki67)" in refused(
        "fit", tmp_path / "train", tmp_path / "none", "--channels", "CD4"
    )
