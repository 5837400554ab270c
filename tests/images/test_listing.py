import os
import unicodedata
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from numpy.testing import assert_array_equal

from dpatch.errors import DpatchWarning, InputError, UnreadableImage
from dpatch.images import decode, limits, list_images
from tests.images.samples import PNG, encoded, noise, write

pytestmark = pytest.mark.filterwarnings("ignore:passed over")

IMAGES = {
    "007/A [1]*.PNG": PNG,
    "007/deep/er/b::c.jpg": PNG,
    "007/empty.png": b"",
    "cafe\u0301/1.2.840.113": PNG,
    "猫/x.dat": PNG,
}
LABELS = ["007", "007", "007", "caf\xe9", "猫"]
LITTER = {
    ".DS_Store": b"\0\0\0\1Bud1",
    "007/._A.jpg": b"\0\5\26\7",
    "007/Thumbs.db": b"\xd0\xcf",
    "007/notes.txt": b"BMW and other cars, as we found them",
    "007/.ipynb_checkpoints/a.png": PNG,
    "__MACOSX/007/a.png": PNG,
    "README": b"P5 is the fifth plate",
    "model/zarr.json": b"{}",
    "model/c/0": PNG,
}


def make(root: Path, *names: str) -> str:
    for name in names:
        write(root / name)
    return str(root)


def archive(path: Path, members: dict[str, bytes], method: int = zipfile.ZIP_DEFLATED) -> str:
    with zipfile.ZipFile(path, "w", method) as file:
        for name, data in members.items():
            file.writestr(name, data)
    return str(path)


def test_a_folder_as_users_have_it(tmp_path: Path) -> None:
    root = tmp_path / "my [data]::1"
    for name, data in (LITTER | IMAGES).items():
        write(root / name, data)
    os.mkfifo(root / "007" / "pipe")
    listing = list_images(f"{root}/../{root.name}/", need_labels=True)
    assert listing.paths == [f"{root}/{name}" for name in IMAGES]
    assert listing.labels == LABELS
    assert decode(listing.paths[1]).values.shape == (6, 5, 1)
    assert list_images(f"file://{root}", need_labels=True) == listing


@pytest.mark.parametrize("wrapper", ["", "data/"])
def test_a_zip_archive_lists_as_its_folder(tmp_path: Path, wrapper: str) -> None:
    path = archive(
        tmp_path / "a [1]::b.zip", {wrapper + name: data for name, data in (LITTER | IMAGES).items()}
    )
    listing = list_images(path, need_labels=True)
    assert listing.paths == [f"zip://{wrapper}{name}::file://{path}" for name in IMAGES]
    assert listing.labels == LABELS
    assert decode(listing.paths[1]).values.shape == (6, 5, 1)
    assert list_images(f"zip://{wrapper}::{path}", need_labels=True) == listing
    assert list_images(listing.paths[0], need_labels=False).stamps == listing.stamps[:1]


def test_threads_share_an_archive_and_notice_a_new_one(tmp_path: Path) -> None:
    for count in 40, 50:
        images = [noise(9, count, seed=seed) for seed in range(count)]
        path = archive(tmp_path / "a.zip", {f"{n:02}.png": encoded(image) for n, image in enumerate(images)})
        with ThreadPoolExecutor(4) as pool:
            pictures = pool.map(decode, list_images(path, need_labels=False).paths)
        assert_array_equal([picture.values[:, :, 0] for picture in pictures], images)


def test_a_table_inside_an_archive(tmp_path: Path) -> None:
    path = archive(tmp_path / "a.zip", {"meta/l.csv": b"path,label\n..\\a.png,x\nb.png,y\n", "a.png": PNG})
    listing = list_images(f"zip://meta/l.csv::{path}", need_labels=True)
    assert listing.paths == [f"zip://a.png::file://{path}", f"zip://meta/b.png::file://{path}"]
    assert list(map(bool, listing.stamps)) == [True, False]


def test_archive_limits_and_damage(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    path = archive(tmp_path / "a.zip", {"a.png": PNG, "b.png": PNG + bytes(5000)}, zipfile.ZIP_STORED)
    data = Path(path).read_bytes()
    write(Path(path), data.replace(b"IDAT", b"IDAX", 1))
    damaged, large = list_images(path, need_labels=False).paths
    monkeypatch.setattr(limits, "MAX_BYTES", 4000)
    with pytest.raises(UnreadableImage, match="damaged in the archive"):
        decode(damaged)
    with pytest.raises(UnreadableImage, match="over the limit"):
        decode(large)
    with pytest.raises(InputError, match="archive is damaged"):
        list_images(write(tmp_path / "cut.zip", data[:500]), need_labels=False)
    monkeypatch.setattr(limits, "MAX_ARCHIVE_BYTES", 4000)
    with pytest.raises(InputError, match="archive is over the limit"):
        list_images(write(tmp_path / "copy.zip", data), need_labels=False)


def test_links_are_followed_and_loops_are_not(tmp_path: Path) -> None:
    make(tmp_path, "root/a/1.png", "elsewhere/2.png", "unrelated/3.png")
    links = {
        "b": "../elsewhere",
        "a/up": "..",
        "a/far": "../..",
        "a/2.png": "1.png",
        "a/gone.png": "x",
        "a/me": "me",
    }
    for name, target in links.items():
        (tmp_path / "root" / name).symlink_to(target)
    (tmp_path / "elsewhere/back").symlink_to("../root")
    listing = list_images(str(tmp_path / "root"), need_labels=True)
    assert listing.paths == [f"{tmp_path}/{name}" for name in ("root/a/1.png", "root/a/x", "elsewhere/2.png")]
    assert (listing.labels, listing.stamps[1]) == (["a", "a", "b"], "")
    (tmp_path / "root/c").symlink_to("a")
    with pytest.raises(InputError, match="one file in two classes"):
        list_images(str(tmp_path / "root"), need_labels=True)


def test_a_name_that_is_not_text_can_still_be_stored_and_read(tmp_path: Path) -> None:
    listing = list_images(make(tmp_path, os.fsdecode(b"caf\xe9/\xff.png")), need_labels=True)
    assert listing.paths[0].endswith("caf%E9/%FF.png") and listing.labels == ["caf\\xe9"]
    assert decode(listing.paths[0]).values.shape == (6, 5, 1)


def test_stamps_change_with_the_file(tmp_path: Path) -> None:
    before = list_images(make(tmp_path, "a.png", "b.png"), need_labels=False)
    os.utime(tmp_path / "b.png", ns=(1, 1))
    after = list_images(str(tmp_path), need_labels=False)
    assert before.stamps[0] == after.stamps[0] and before.stamps[1] != after.stamps[1]
    assert list_images(after.paths[1], need_labels=False).stamps == after.stamps[1:]


@pytest.mark.parametrize(
    ("names", "message", "labels"),
    [
        (["train/a/1.png", "Test/a/1.png"], "parts of a data set.*/train", ["", ""]),
        (["seg_train/1.png", "seg_val/1.png"], "parts of a data set", ["", ""]),
        (["train_images/a/1.png", "test/a/1.png"], "parts of a data set.*/train_images", ["", ""]),
        (["train/1.png", "holdout/1.png"], "parts of a data set", ["", ""]),
        (["Training Set/a/1.png", "TestSet/a/1.png"], "parts of a data set", ["", ""]),
        (["train/a/1.png", "unlabeled/1.png"], "parts of a data set", ["", ""]),
        (["train/a/1.png", "train/b/1.png", "new/1.png"], "parts of a data set", [""] * 3),
        (["fold1/a/1.png", "fold2/a/1.png"], "parts of a data set", ["", ""]),
        (["x/x/a/1.png", "x/x/b/1.png"], "give .*/x/x, or", ["x", "x"]),
        (["a/1.png", "loose.png"], "loose.png beside the class folders", ["a", ""]),
        (["1.png"], "no class folders", [""]),
    ],
)
def test_layouts_that_give_no_classes(
    tmp_path: Path, names: list[str], message: str, labels: list[str]
) -> None:
    with pytest.raises(InputError, match=message):
        list_images(make(tmp_path, *names), need_labels=True)
    assert list_images(str(tmp_path), need_labels=False).labels == labels


def test_a_train_may_be_a_class(tmp_path: Path) -> None:
    root = make(tmp_path, "bus/1.png", "test_tube/1.png", "train/1.png")
    assert list_images(root, need_labels=True).labels == ["bus", "test_tube", "train"]


def test_sources_that_cannot_be_listed(tmp_path: Path) -> None:
    make(tmp_path, "one.png", "labels.xlsx", "all.tar.gz")
    (tmp_path / "empty").mkdir()
    os.mkfifo(tmp_path / "pipe")
    causes = {
        "gone": "does not exist",
        "empty": "holds no images",
        "one.png": "one image",
        "labels.xlsx": "CSV UTF-8",
        "all.tar.gz": "unpack",
        "pipe": "not a regular file",
    }
    for name, cause in causes.items():
        with pytest.raises(InputError, match=cause):
            list_images(str(tmp_path / name), need_labels=True)
    with pytest.raises(InputError, match="not known"):
        list_images("nosuch://a/b", need_labels=True)


@pytest.mark.parametrize(
    "names",
    [
        ["valid/a/1.png", "valid/b/1.png", "invalid/a/1.png", "invalid/b/1.png"],
        ["cat/2023/1.png", "cat/2024/1.png", "dog/2023/1.png", "dog/2024/1.png"],
        ["train/old/1.png", "train/new/1.png", "bus/1.png", "car/1.png", "van/1.png"],
        ["cat/2024/1.png"],
    ],
)
def test_classes_may_have_subfolders(tmp_path: Path, names: list[str]) -> None:
    labels = list_images(make(tmp_path, *names), need_labels=True).labels
    assert labels == sorted(name.partition("/")[0] for name in names)


@pytest.mark.parametrize("packed", [False, True])
def test_every_file_is_listed_or_counted(tmp_path: Path, packed: bool) -> None:
    causes = {
        "a/1.tga": (encoded(noise(6, 5), "TGA"), "TGA"),
        "a/2": (b"\0\0\0\x0cjP  \r\n\x87\n", "JPEG 2000"),
        "a/3.svg": (b"<svg/>", "SVG"),
        "a/4.nef": (encoded(noise(6, 5), "TIFF"), "camera raw"),
        "b/5.vendor": (bytes(range(99)), "not a JPEG"),
    }
    others = {
        "a/notes.txt": b"seen",
        "a/6.dng": b"II*\0",
        "a/clip.mp4": b"\0\0\0\x18ftypisom",
        "a/slide.zarr/0": b"\0",
        "boxes/6.txt": b"1 2 3 4",
        "weights.bin": b"\0\1",
    }
    files = {name: data for name, (data, _) in causes.items()} | others | {"a/6.png": PNG}
    for name, data in files.items():
        write(tmp_path / "set" / name, data)
    with pytest.warns(DpatchWarning, match=r"6 files \(2 \.txt, 1 camera raw.*no image in boxes/") as caught:
        listing = list_images(
            archive(tmp_path / "a.zip", files) if packed else f"{tmp_path}/set", need_labels=True
        )
    assert len(caught) == 1 and listing.labels == [*"aaaaab"]
    assert decode(listing.paths.pop(4)).values.shape == (6, 5, 1)
    for path, (_, cause) in zip(listing.paths, causes.values(), strict=True):
        with pytest.raises(UnreadableImage, match=cause):
            decode(path)
    assert len(list_images(f"{tmp_path}/set/a/1.tga", need_labels=False).paths) == 1


def test_an_archive_with_the_accents_of_macos(tmp_path: Path) -> None:
    stored = unicodedata.normalize("NFD", "pi\xe8ce/a/1.png")
    path = archive(tmp_path / "a.zip", {stored: PNG, "l.csv": "path,label\npi\xe8ce/a/1.png,a".encode()})
    for part in "l.csv", "pi\xe8ce":
        listing = list_images(f"zip://{part}::{path}", need_labels=True)
        assert listing.paths == [f"zip://{stored}::file://{path}"] and listing.stamps[0]


@pytest.mark.parametrize("encoding", ["cp437", "utf-8"])
def test_an_archive_that_does_not_state_its_encoding(tmp_path: Path, encoding: str) -> None:
    name = "gr\xfcn".encode(encoding)
    data = Path(archive(tmp_path / "a.zip", {"@" * len(name) + "/1.png": PNG, "rot/1.png": PNG})).read_bytes()
    listing = list_images(write(tmp_path / "b.zip", data.replace(b"@" * len(name), name)), need_labels=True)
    assert listing.labels == ["gr\xfcn", "rot"] and decode(listing.paths[0]).values.shape == (6, 5, 1)
