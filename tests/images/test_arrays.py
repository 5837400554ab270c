"""`.npy` and `.npz` files."""

import io
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from dpatch.errors import InputError, UnreadableImage
from dpatch.images import decode, list_images
from tests.images.samples import noise, write

GREY, RGB, VOLUME = noise(9, 8), noise(9, 8, 3), noise(5, 9, 8)


@pytest.mark.parametrize(
    ("saved", "expected"),
    [
        (GREY, GREY[:, :, None]),
        (np.asfortranarray(RGB.astype(">f4")), RGB),
        (RGB.transpose(2, 0, 1), RGB),
        (VOLUME, VOLUME.max(axis=0)[:, :, None]),
        (VOLUME.transpose(1, 2, 0), VOLUME.max(axis=0)[:, :, None]),
        (np.dstack([RGB, GREY]), np.dstack([RGB, GREY]).max(axis=2, keepdims=True)),
    ],
)
def test_a_file_of_one_array_is_one_image(tmp_path: Path, saved: np.ndarray, expected: np.ndarray) -> None:
    (tmp_path / "a").mkdir()
    np.save(tmp_path / "a/1.npy", saved)
    np.savez_compressed(tmp_path / "a/2.npz", saved)
    paths = list_images(str(tmp_path), need_labels=True).paths
    assert len(paths) == 2
    for path in paths:
        assert list_images(path, need_labels=False).paths == [path]
        assert_array_equal(decode(path, frames="max").values, expected)


def test_arrays_that_are_no_image(tmp_path: Path) -> None:
    np.save(tmp_path / "line.npy", np.arange(5))
    np.save(tmp_path / "objects.npy", np.array([[None]]))
    np.savez(tmp_path / "two.npz", scan=GREY, mask=GREY)
    np.savez(tmp_path / "set.npz", images=VOLUME)
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        header, {"shape": (10**6, 10**6), "fortran_order": False, "descr": "<f8"}
    )
    write(tmp_path / "cut.npy", header.getvalue())
    causes = {"line.npy": "shape", "objects.npy": "objects", "two.npz": "scan, mask", "set.npz": "set of"}
    for name, cause in (causes | {"cut.npy": "damaged"}).items():
        with pytest.raises(UnreadableImage, match=cause):
            decode(str(tmp_path / name))


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("names", [("{}_images", "{}_labels"), ("x_{}", "y_{}")], ids=["medmnist", "keras"])
def test_parts_are_given_one_at_a_time(tmp_path: Path, save: Any, names: tuple[str, str]) -> None:
    parts = {"val": noise(3, 9, 8, 3, seed=1), "train": noise(12, 9, 8, 3)}
    arrays = {names[0].format(part): images for part, images in parts.items()}
    arrays |= {names[1].format(part): np.arange(len(images))[:, None] % 3 for part, images in parts.items()}
    save(path := str(tmp_path / "set.npz"), **arrays)
    for need_labels in True, False:
        with pytest.raises(InputError, match=f"parts val and train.*zip://train::{path}"):
            list_images(path, need_labels=need_labels)
    for part, images in parts.items():
        listing = list_images(f"zip://{part}::{path}", need_labels=True)
        assert listing.labels == [str(row % 3) for row in range(len(images))]
        assert_array_equal([decode(row).values for row in listing.paths], images)
    assert listing.paths[11] == f"zip://train/11::file://{path}"
    assert list_images(listing.paths[11], need_labels=False).stamps == listing.stamps[11:]
    with pytest.raises(InputError, match="does not exist"):
        list_images(f"zip://test::{path}", need_labels=True)
    with pytest.raises(UnreadableImage, match="no such file"):
        decode(f"zip://train/12::{path}")


def test_labels_of_a_set(tmp_path: Path) -> None:
    np.savez(path := str(tmp_path / "a.npz"), images=VOLUME, labels=list("abcab"))
    assert list_images(path, need_labels=True).labels == list("abcab")
    np.savez(path := str(tmp_path / "b.npz"), images=VOLUME, labels=np.ones((5, 14)))
    assert list_images(path, need_labels=False).labels == [""] * 5
    with pytest.raises(InputError, match=r"shape \(5, 14\)"):
        list_images(path, need_labels=True)


def test_rows_in_any_order_do_not_inflate_the_array_again(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    images = noise(160, 250, 250) // 16
    np.savez_compressed(path := str(tmp_path / "a.npz"), images=images)
    paths = list_images(path, need_labels=False).paths
    from dpatch.images.seekable import SeekableMember

    blocks, unpack = [], SeekableMember._unpack
    monkeypatch.setattr(SeekableMember, "_unpack", lambda *arguments: blocks.append(1) or unpack(*arguments))
    assert_array_equal([decode(row).values[:, :, 0] for row in paths[::-1]], images[::-1])
    assert len(blocks) == 2 * 10  # once to check each, and once to read it
    rows = np.random.default_rng(0).permutation(160)[:30]
    with ThreadPoolExecutor(3) as pool:
        pictures = list(pool.map(decode, [paths[row] for row in rows]))
    assert_array_equal([picture.values[:, :, 0] for picture in pictures], images[rows])
    assert len(blocks) <= 20 + 2 * 30


def test_no_row_of_a_damaged_set_is_read(tmp_path: Path) -> None:
    np.savez(path := tmp_path / "a.npz", images=noise(50, 40, 40))
    data = bytearray(path.read_bytes())
    data[zipfile.ZipFile(path).infolist()[0].compress_size // 2] ^= 1
    with pytest.raises(UnreadableImage, match="checksum"):
        decode(list_images(write(path, bytes(data)), need_labels=False).paths[25])
