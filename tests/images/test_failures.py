"""A failure that may pass ends the job, and is never taken for a fault of the image."""

import errno
import os
import sys
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from typing import Any

import fsspec
import pytest
from PIL import ImageFile
from pydicom import encaps, uid
from typer.testing import CliRunner

import dpatch
from dpatch.cli.app import app
from dpatch.errors import UnreadableImage
from dpatch.images import decode, list_images
from tests.images.samples import PNG, dicom, encoded, ends_the_job, noise, write, write_dicom

PASSING = [errno.EIO, errno.ENOTCONN, errno.ESTALE, errno.EHOSTDOWN, errno.EAGAIN, errno.EACCES]


def fail(patch: pytest.MonkeyPatch, function: str, name: str, code: int) -> None:
    """Make a function of `os` fail for the paths that end in `name`."""
    real = getattr(os, function)

    def failing(path: Any, *arguments: Any, **options: Any) -> Any:
        if str(path).endswith(name):
            raise OSError(code, os.strerror(code), path)
        return real(path, *arguments, **options)

    patch.setattr(os, function, failing)


def raising(error: BaseException) -> Any:
    def function(*arguments: Any, **options: Any) -> None:
        raise error

    return function


@pytest.mark.parametrize("code", PASSING, ids=errno.errorcode.get)
def test_failures_of_a_disk(tmp_path: Path, monkeypatch: pytest.MonkeyPatch, code: int) -> None:
    os.chmod(path := write(tmp_path / "a/no suffix"), 0o644)
    fail(monkeypatch, "open", "no suffix", code)
    with ends_the_job(f"no suffix: {os.strerror(code)}.*run again"):
        decode(path)
    with ends_the_job("no suffix"):
        list_images(str(tmp_path), need_labels=True)


@pytest.mark.parametrize(
    ("function", "name", "source"), [("stat", "/b", ""), ("scandir", "/b", ""), ("stat", "2.png", "l.csv")]
)
def test_failures_while_listing(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch, function: str, name: str, source: str
) -> None:
    write(tmp_path / "a/1.png"), write(tmp_path / "b/2.png"), write(tmp_path / "l.csv", b"b/2.png,b")
    fail(monkeypatch, function, name, errno.EIO)
    with ends_the_job("Input/output error"):
        list_images(str(tmp_path / source), need_labels=True)


def test_a_remote_folder_that_fails_to_list_is_not_left_out(monkeypatch: pytest.MonkeyPatch) -> None:
    system = fsspec.filesystem("memory")
    monkeypatch.setattr(type(system), "store", {})
    system.pipe({"/set/a/1.png": PNG, "/set/b/1.png": PNG})
    assert list_images("memory://set", need_labels=True).labels == ["a", "b"]
    ls = system.ls
    monkeypatch.setattr(
        system, "ls", lambda path, **o: (raising(TimeoutError()) if "/b" in path else ls)(path, **o)
    )
    with ends_the_job("TimeoutError"):
        list_images("memory://set", need_labels=True)


def test_only_the_answer_not_found_blames_the_file() -> None:
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            self.send_error(int(self.path[1:4]))

        do_HEAD = do_GET

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            for form in "{}.png", "zip://a.png::{}.zip":
                for status in 401, 403, 429, 503:
                    with ends_the_job(str(status)):
                        decode(form.format(f"http://127.0.0.1:{server.server_port}/{status}"))
                with pytest.raises(UnreadableImage, match="no such file"):
                    decode(form.format(f"http://127.0.0.1:{server.server_port}/404"))
        finally:
            server.shutdown()


def test_a_file_forbidden_by_its_mode_is_read_once_it_is_allowed(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    os.chmod(path := write(tmp_path / "1.png"), 0)
    fail(monkeypatch, "open", "1.png", errno.EACCES)  # as root may read anything
    forbidden = list_images(str(tmp_path), need_labels=False)
    with pytest.raises(UnreadableImage, match="permission denied"):
        decode(path)
    os.chmod(path, 0o600)
    assert list_images(str(tmp_path), need_labels=False).stamps != forbidden.stamps


def test_a_file_that_goes_after_the_listing(tmp_path: Path) -> None:
    with ends_the_job("gone since it was listed"):
        decode(str(tmp_path / "unmounted/1.png"), listed=True)


def test_a_dead_handle_of_an_archive_is_not_kept(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    from dpatch.images.archives import open_archive

    with zipfile.ZipFile(tmp_path / "a.zip", "w") as file:
        file.writestr("1.png", PNG)
    (path,) = list_images(str(tmp_path / "a.zip"), need_labels=False).paths
    monkeypatch.setattr(
        open_archive(str(tmp_path / "a.zip"))._zip, "open", raising(OSError(errno.ENOTCONN, "gone"))
    )
    with ends_the_job("gone"):
        decode(path)
    assert decode(path).values.shape == (6, 5, 1)


@pytest.mark.parametrize(
    "error",
    [
        MemoryError(),
        OSError("out of memory error when reading image file"),
        OSError("decoder jpeg not available"),
        ImportError("libjpeg.so: cannot open shared object file"),
        OSError(errno.EMFILE, "Too many open files"),
    ],
    ids=repr,
)
def test_failures_of_the_machine_inside_a_decoder(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch, error: Exception
) -> None:
    jpeg = encoded(noise(6, 5), "JPEG")
    dataset = dicom(noise(6, 5), PixelData=encaps.encapsulate([jpeg]))
    dataset.file_meta.TransferSyntaxUID = uid.JPEGBaseline8Bit
    monkeypatch.setattr(ImageFile.ImageFile, "load", raising(error))
    with ends_the_job("cannot decode .*a.jpg.*run again"):
        decode(write(tmp_path / "a.jpg", jpeg))
    if isinstance(error, MemoryError):  # which pydicom hides in an error about its plug-ins
        with ends_the_job("out of memory"):
            decode(write_dicom(tmp_path / "a.dcm", dataset))


def test_a_library_that_one_worker_lacks(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.delitem(sys.modules, "dpatch.images.tiff", raising=False)
    monkeypatch.setitem(sys.modules, "tifffile", None)
    with ends_the_job("tifffile.*install"):
        decode(write(tmp_path / "a.tif", encoded(noise(6, 5), "TIFF")))


def test_the_rerun_reads_what_failed(tmp_path: Path) -> None:
    for number in range(60):
        write(tmp_path / f"set/{number % 2}/{number:02}.png", encoded(noise(12, 12, seed=number)))

    command = ["fit", f"{tmp_path}/set", f"{tmp_path}/m.zarr", "--preset", "koelsch2004", "--index", "exact"]

    def fit() -> None:
        CliRunner().invoke(app, [*command, "--size", "24"], catch_exceptions=False)

    with pytest.MonkeyPatch.context() as patch, ends_the_job("04.png: Input/output error"):
        fail(patch, "open", "04.png", errno.EIO)
        fit()
    fit()
    assert dpatch.load(tmp_path / "m.zarr").info()["images"] == 60
