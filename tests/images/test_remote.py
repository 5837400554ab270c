import io
import unicodedata
import zipfile
from collections.abc import Iterator
from typing import Any

import fsspec
import pytest

from dpatch.errors import DpatchError, InputError, UnreadableImage
from dpatch.images import decode, files, list_images
from tests.clusters import s3_server
from tests.images.samples import PNG, ends_the_job

s3fs = pytest.importorskip("s3fs")
pytest.importorskip("moto.server")


@pytest.fixture(scope="module")
def s3() -> Iterator[Any]:
    with s3_server():
        system = fsspec.filesystem("s3")
        system.mkdir("pictures")
        yield system


@pytest.fixture
def requests(monkeypatch: pytest.MonkeyPatch) -> list[str]:
    made, call = [], s3fs.S3FileSystem._call_s3

    async def counted(self: Any, method: str, *arguments: Any, **options: Any) -> Any:
        made.append(method)
        return await call(self, method, *arguments, **options)

    monkeypatch.setattr(s3fs.S3FileSystem, "_call_s3", counted)
    return made


def put(s3: Any, objects: dict[str, bytes]) -> None:
    for name, data in objects.items():
        s3.pipe_file(f"pictures/{name}", data)


def test_listing_makes_no_request_per_file(s3: Any, requests: list[str]) -> None:
    names = [f"{label}/{n:02}{end}" for label, end in (("a", " [x]::y.png"), ("b", ".17")) for n in range(40)]
    table = "path,label\n" + "".join(f"{name},{name[0]}\n" for name in names) + "gone.png,a\n"
    put(s3, {f"set/{name}": PNG for name in names} | {"set/l.csv": table.encode()})
    requests.clear()
    folder = list_images("s3://pictures/set/", need_labels=True)
    assert len(requests) < 25
    assert folder.paths == [f"s3://pictures/set/{name}" for name in names]
    requests.clear()
    rows = list_images("s3://pictures/set/l.csv", need_labels=True)
    assert len(requests) < 8
    assert (rows.paths[:-1], rows.labels[:-1], rows.stamps) == (
        folder.paths,
        folder.labels,
        [*folder.stamps, ""],
    )
    requests.clear()
    assert decode(folder.paths[0]).values.shape == (6, 5, 1)
    assert requests == ["get_object"]
    put(s3, {f"set/{names[0]}": PNG[::-1]})
    assert list_images("s3://pictures/set", need_labels=True).stamps[0] != folder.stamps[0]


def test_a_remote_archive(s3: Any) -> None:
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as file:
        file.writestr("a/1.png", PNG)
        file.writestr("b/2", PNG)
    put(s3, {"all [1].zip": data.getvalue()})
    listing = list_images("s3://pictures/all [1].zip", need_labels=True)
    assert listing.labels == ["a", "b"]
    assert decode(listing.paths[1]).values.shape == (6, 5, 1)


def test_faults_of_a_file_and_of_the_network_differ(s3: Any, monkeypatch: pytest.MonkeyPatch) -> None:
    put(s3, {"empty.png": b"", "good.png": PNG})
    assert list_images("s3://pictures/good.png", need_labels=False).stamps[0].startswith(f"{len(PNG)}:")
    with pytest.raises(UnreadableImage, match="empty"):
        decode("s3://pictures/empty.png")
    with pytest.raises(UnreadableImage, match="no such file"):
        decode("s3://pictures/gone.png")
    with pytest.raises(InputError, match="does not exist"):
        list_images("s3://pictures/gone", need_labels=False)
    monkeypatch.setattr(files, "_FIRST_REQUEST_BYTES", 50)
    assert files.read_bytes("s3://pictures/good.png") == PNG

    def dropped(*arguments: Any, **options: Any) -> None:
        raise ConnectionResetError

    monkeypatch.setattr(s3, "cat_file", dropped)
    with pytest.raises(DpatchError, match="ConnectionResetError.*run again"):
        decode("s3://pictures/good.png")


@pytest.mark.parametrize("code", ["ExpiredToken", "AccessDenied", "NoSuchBucket", "SlowDown", "403"])
def test_a_refused_request_is_no_fault_of_the_image(
    s3: Any, monkeypatch: pytest.MonkeyPatch, code: str
) -> None:
    from botocore.exceptions import ClientError

    put(s3, {"refused/a/1.png": PNG, "refused/a/2": PNG})
    call = s3fs.S3FileSystem._call_s3

    async def refusing(self: Any, method: str, *arguments: Any, **options: Any) -> Any:
        if method == "get_object":
            raise s3fs.errors.translate_boto_error(
                ClientError({"Error": {"Code": code, "Message": code}}, method)
            )
        return await call(self, method, *arguments, **options)

    monkeypatch.setattr(s3fs.S3FileSystem, "_call_s3", refusing)
    with ends_the_job(f"1.png.*{code}.*credentials"):
        decode("s3://pictures/refused/a/1.png")
    with ends_the_job(f"a/2.*{code}"):
        list_images("s3://pictures/refused", need_labels=True)


def test_a_table_finds_keys_with_the_accents_of_macos(s3: Any) -> None:
    stored = unicodedata.normalize("NFD", "mac/pi\xe8ce/\xe9.png")
    put(s3, {stored: PNG, "mac/l.csv": "path,label\npi\xe8ce/\xe9.png,a".encode()})
    assert list_images("s3://pictures/mac/l.csv", need_labels=True).paths == [f"s3://pictures/{stored}"]


def test_small_files_are_read_ahead_and_the_others_left(s3: Any, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(files, "_SMALL_BYTES", 100)
    contents = {f"ahead/{number}": bytes([number]) * (3 * number) for number in range(40)}
    put(s3, contents)
    paths = [f"s3://pictures/{name}" for name in (*contents, "ahead/missing")]
    assert list(files.read_ahead(paths)) == [
        *(data if len(data) < 100 else None for data in contents.values()),
        None,
    ]
