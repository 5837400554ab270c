import shutil

import numpy as np
import pydicom
import pytest
import tifffile
import zarr
from PIL import Image

import dpatch
from dpatch import PatchClassifier
from dpatch.errors import InputError
from tests.support import VOTING, cli, write_folder


def save_dicom(path, image, inverted):
    dataset = pydicom.Dataset()
    dataset.SOPClassUID = pydicom.uid.SecondaryCaptureImageStorage
    dataset.set_pixel_data(
        255 - image if inverted else image, "MONOCHROME1" if inverted else "MONOCHROME2", 8
    )
    dataset.save_as(path, enforce_file_format=True)


def save_turned(path, image):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(image)).save(path, exif=exif)


def with_pillow(mode, **options):
    return lambda path, image: Image.fromarray(image).convert(mode).save(path, **options)


LOSSLESS = {
    "rgb.png": with_pillow("RGB"),
    "palette.PNG": with_pillow("P"),
    "alpha.png": with_pillow("LA"),
    "deep.png": lambda path, image: Image.fromarray(image.astype(np.uint16) * 257).save(path),
    "turned.png": save_turned,
    "a.bmp": with_pillow("L"),
    "a.gif": with_pillow("L"),
    "a.pgm": with_pillow("L"),
    "a.webp": with_pillow("RGB", lossless=True),
    "really-png.jpg": with_pillow("L", format="PNG"),
    "tiled.tif": lambda path, image: tifffile.imwrite(path, image, tile=(16, 16), compression="lzw"),
    "deep.tif": lambda path, image: tifffile.imwrite(path, image.astype(np.uint16) * 257),
    "float.tif": lambda path, image: tifffile.imwrite(path, image / np.float32(255)),
    "a.dcm": lambda path, image: save_dicom(path, image, False),
    "no-suffix": lambda path, image: save_dicom(path, image, True),
}


def saved(root, images, labels, names):
    for number, (image, label) in enumerate(zip(images, labels, strict=True)):
        name = names[number % len(names)]
        (root / str(label)).mkdir(parents=True, exist_ok=True)
        LOSSLESS[name](root / str(label) / f"{number:04d}-{name}", image)
    return root


@pytest.fixture(scope="module")
def plain(folders):
    return PatchClassifier(**VOTING).fit(folders[0])


@pytest.mark.parametrize("name", LOSSLESS)
def test_a_lossless_copy_gets_the_same_probabilities(digits, plain, tmp_path, name):
    order = np.argsort(digits.test_labels[:20], kind="stable")
    folder = saved(tmp_path, digits.test[:20], digits.test_labels[:20], [name])
    assert np.array_equal(plain.predict_proba(folder), plain.predict_proba(digits.test[order]))


def test_mixed_formats_a_zip_and_a_store_train_the_same_model(digits, plain, tmp_path):
    folder = saved(tmp_path / "mixed", digits.train, digits.train_labels, list(LOSSLESS))
    assert cli("ingest", folder, tmp_path / "images.zarr").code == 0
    for source in (folder, shutil.make_archive(tmp_path / "all", "zip", folder), tmp_path / "images.zarr"):
        classifier = PatchClassifier(**VOTING).fit(source)
        assert np.array_equal(classifier.predict_proba(digits.test), plain.predict_proba(digits.test))


def test_a_store_is_zarr_and_opens_as_lazy_xarray_of_any_sizes(digits, plain, tmp_path):
    images = [digits.test[0], digits.test[1].repeat(2, axis=0), digits.test[2][:, :5]]
    cli("ingest", write_folder(tmp_path / "in", images, "abb"), tmp_path / "images.zarr")
    dataset = dpatch.open_store(tmp_path / "images.zarr")
    assert (
        dataset.pixels.chunks and dataset.pixels.shape == (3, 16, 8, 1) and dataset.pixels.dtype == np.uint8
    )
    assert dataset.label.values.tolist() == ["a", "b", "b"] and dataset.width.values.tolist() == [8, 8, 5]
    assert np.array_equal(dataset.pixels[2, :8, :5, 0], images[2])
    assert np.array_equal(plain.predict_proba(dataset), plain.predict_proba(images))
    ((_, shard),) = zarr.open_group(tmp_path / "images.zarr", mode="r").groups()
    assert np.array_equal(shard["pixels"][:], np.concatenate([image.ravel() for image in images]))


def test_a_stores_value_range_goes_with_it(digits, tmp_path):
    folder = write_folder(tmp_path / "in", digits.train[:40].astype(np.uint16), digits.train_labels[:40])
    cli("ingest", folder, tmp_path / "images.zarr", "--value-range", "0,510")
    classifier = PatchClassifier(**VOTING | {"size": 8}).fit(tmp_path / "images.zarr")
    assert classifier.settings_.value_range == (0, 510)
    assert dpatch.open_store(classifier.model_.store.url).pixels.max() == 0.5


def test_a_dataset_of_mixed_depths_gets_the_answers_of_its_store(digits, plain, tmp_path):
    folder = saved(tmp_path / "in", digits.test[:30], digits.test_labels[:30], list(LOSSLESS))
    tifffile.imwrite(folder / "0" / "twelve.tif", digits.test[0].astype(np.uint16) * 16, bitspersample=12)
    assert cli("ingest", folder, tmp_path / "images.zarr").code == 0
    expected = plain.predict_proba(folder)
    assert np.array_equal(plain.predict_proba(tmp_path / "images.zarr"), expected)
    assert np.array_equal(plain.predict_proba(dpatch.open_store(tmp_path / "images.zarr")), expected)


def test_a_datasets_value_range_goes_with_it(digits, tmp_path):
    folder = write_folder(tmp_path / "in", digits.train[:40].astype(np.uint16), digits.train_labels[:40])
    cli("ingest", folder, tmp_path / "images.zarr", "--value-range", "0,510")
    dataset = dpatch.open_store(tmp_path / "images.zarr")
    assert PatchClassifier(**VOTING).fit(dataset, dataset.label).settings_.value_range == (0, 510)


def test_a_stray_pixel_in_every_image_is_as_good_as_a_black_or_white_one(digits):
    images, strays = digits.train[:60] / np.float32(256), np.resize([-9999, 50, 1e38], 60)
    wild, tame = images.copy(), images.copy()
    wild[:, 0, 0], tame[:, 0, 0] = strays, strays > 0
    first, second = (PatchClassifier(**VOTING).fit(some, digits.train_labels[:60]) for some in (wild, tame))
    assert first.info()["value_ranges"] == {"float": [0, 1]}
    assert np.array_equal(first.predict_proba(wild[:9]), second.predict_proba(tame[:9]))


def test_twelve_bits_are_not_black_to_a_model_of_eight(digits, plain):
    with pytest.raises(InputError, match="0,4095 for 12-bit"):
        plain.predict(digits.test[:3].astype(np.uint16) * 16)
