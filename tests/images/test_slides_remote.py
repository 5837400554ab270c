"""Slides on S3."""

import uuid

import fsspec
import numpy as np
import pytest

from dpatch.errors import UnreadableImage
from dpatch.images.failures import ReadFailure
from dpatch.images.slides import is_ome_zarr, open_slide
from tests.clusters import s3_server
from tests.slides import noise, read, whole, write_ome_zarr, write_svs

RGB = noise(512, 512)


@pytest.fixture(scope="module")
def s3():
    with s3_server():
        yield fsspec.filesystem("s3")


def uploaded(s3, path):
    s3.mkdir(bucket := f"slides-{uuid.uuid4().hex}")
    s3.put(path, url := f"s3://{bucket}/{path.rpartition('/')[2]}", recursive=True)
    return url


def test_many_tiles_take_one_request(s3, tmp_path, monkeypatch):
    url = uploaded(s3, write_svs(tmp_path / "a.svs", RGB, tile=32))
    fetched, fetch = [], s3.cat_file
    monkeypatch.setattr(s3, "cat_file", lambda *path, **span: fetched.append(span) or fetch(*path, **span))
    slide = open_slide(url)
    assert 0 < len(fetched) <= 5
    fetched.clear()
    boxes = [(x, y, 32, 32) for y in range(0, 128, 32) for x in range(0, 256, 32)]
    for (x, y, _, _), picture in zip(boxes, slide.pictures(boxes, [(32, 32)] * 32), strict=True):
        assert np.array_equal(picture.values, RGB[y : y + 32, x : x + 32])
    assert len(fetched) == 1 and fetched[0]["end"] - fetched[0]["start"] < RGB.nbytes / 3


@pytest.mark.parametrize("options", [{"version": "0.4"}, {"shards": (1, 512, 512)}])
def test_ome_zarr(options, s3, tmp_path):
    array = RGB.copy()
    array[:256, :256] = 0  # not written
    url = uploaded(s3, write_ome_zarr(tmp_path / "a.zarr", array, tile=256, **options))
    assert is_ome_zarr(url)
    assert np.array_equal(read(open_slide(url), (200, 0, 100, 100)), array[:100, 200:300])


@pytest.mark.parametrize("write, name", [(write_svs, "a.svs"), (write_ome_zarr, "a.zarr")])
def test_a_fault_of_the_storage_is_not_the_file_s(write, name, s3, tmp_path, monkeypatch):
    url = uploaded(s3, write(tmp_path / name, RGB[:64, :64]))
    with pytest.raises(UnreadableImage, match="no such file"):
        open_slide(url.replace(name, f"other-{name}"))
    slide, unopened = open_slide(url), uploaded(s3, str(tmp_path / name))

    def cut_off(*_, **__):
        raise ConnectionResetError("reset")

    monkeypatch.setattr(s3, "cat_file", cut_off)
    for work in lambda: whole(slide), lambda: open_slide(unopened):
        with pytest.raises(ReadFailure, match="reset"):
            work()
