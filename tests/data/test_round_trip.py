"""A picture is the same after a shard, a cut and `open_store`."""

import numpy as np
import pytest

import dpatch
from dpatch.data.given import open_source
from dpatch.data.image_shards import read_images
from dpatch.data.ingest import Preparation, ingest_images
from dpatch.data.regions import UsersImage
from dpatch.data.sources import Source
from dpatch.data.survey import survey
from dpatch.images import Picture
from dpatch.runtime.session import session
from dpatch.settings import Settings
from dpatch.store.files import Store
from dpatch.verbs.ingest import ingest

GREY = np.random.default_rng(0).integers(0, 256, (9, 7, 1)).astype(np.uint8)
HOLES = np.eye(9, 7, dtype=bool)
PICTURES = [
    Picture(GREY, (0, 255)),
    Picture(GREY[:5].repeat(3, axis=2), (0, 255)),
    Picture(GREY.astype("u2") * 4, (0, 1023)),
    Picture(GREY.astype("u2") * 16, None),
    Picture(GREY.astype("f4") * 8 - 1000, (-160, 240), True),
    Picture(np.where(HOLES[:, :, None], -5, GREY / 256), None, False, HOLES),
    Picture(GREY[:, :6].astype("i2") * 3, None, True, HOLES[:, :6]),
]


class Pictures(Source):
    def __init__(self, pictures):
        super().__init__([str(row) for row in range(len(pictures))], None, None)
        self.items = pictures

    def part(self, rows):
        return Pictures([self.items[row] for row in rows])

    def pictures(self, frames):
        return iter(self.items)

    def _content(self):
        return [picture.kind for picture in self.items]


@pytest.fixture
def job():
    with session(Settings()) as job:
        yield job


@pytest.fixture
def store(job, tmp_path):
    ingest(job, Pictures(PICTURES), Store.at(tmp_path / "images.zarr"), Settings())
    return tmp_path / "images.zarr"


def pictures_of(given):
    source = open_source(given)
    return list(source.part(np.arange(len(source))).pictures("refuse"))


@pytest.mark.parametrize(
    "form",
    [
        lambda store: store,
        dpatch.open_store,
        lambda store: dpatch.open_store(store).pixels.transpose("channel", "x", "image", "y"),
        lambda store: dpatch.open_store(store).compute(),
    ],
)
def test_a_store_and_its_dataset_give_the_pictures_back(store, form):
    for found, picture in zip(pictures_of(form(store)), PICTURES, strict=True):
        assert (found.kind, found.range, found.windowed) == (picture.kind, picture.range, picture.windowed)
        assert (found.values == picture.values).all() and np.array_equal(found.missing, picture.missing)


def test_one_image_of_a_dataset_keeps_its_range_and_mask(store):
    dataset = dpatch.open_store(store)
    assert pictures_of(dataset.isel(image=4))[0].range == (-160, 240)
    assert np.array_equal(pictures_of(dataset.isel(image=6))[0].missing, HOLES[:, :6])


def test_rescaled_pixels_do_not_keep_the_stored_range(store):
    (picture,) = pictures_of((dpatch.open_store(store).pixels[:1] / 255).astype("f4"))
    assert (picture.kind, picture.range) == ("float", None)


def test_a_cut_and_a_survey_keep_the_mask():
    image = UsersImage.of(Pictures(PICTURES), 5, Preparation(Settings(), {}))
    assert np.array_equal(image.cut(1, 2, 3, 4).picture.missing, HOLES[2:6, 1:4])
    holes = np.eye(1100, dtype=bool)
    seen = survey(Pictures([Picture(np.where(holes, np.nan, 0.5)[:, :, None], None, False, holes)]), "refuse")
    assert np.array_equal(seen.pictures[0].missing, holes[::2, ::2]) and not seen.colour


def test_added_images_fix_the_range_of_a_new_type_only(job, tmp_path):
    source, store = Pictures([PICTURES[3], PICTURES[6]]), Store.at(tmp_path)
    seen, fixed = survey(source, "refuse"), {"int16": [0, 2048]}
    found = ingest_images(job.within(store), source, np.zeros(2, int), seen, Settings(), fixed=fixed)
    assert found.ranges == {"int16": [0, 2048], "uint16": (0, 4095)}
    first = next(read_images(store, found.collection.shards[0]["pixels"]))
    np.testing.assert_allclose(first.picture.values, GREY / 255, atol=0.005)
