"""Damaged files and full disks give an error or the right answer, never another one."""

import builtins
import errno
import itertools
import random
import shutil
from unittest import mock

import pytest

from dpatch.errors import StoreError
from dpatch.runtime.cache import CACHE
from dpatch.store import files
from tests.clusters import RECIPES, leftovers, ok, refused
from tests.fixtures.make import FOLDER
from tests.support import cli, flags, write_folder


@pytest.fixture(scope="module")
def few(digits, tmp_path_factory):
    return write_folder(tmp_path_factory.mktemp("few"), digits.test[:20], digits.test_labels[:20])


def forget_what_was_read():
    CACHE.clear()


def damage(path, how, rng):
    data = bytearray(path.read_bytes())
    if how == "delete":
        return path.unlink()
    if how == "alter":
        data[rng.randrange(len(data))] ^= 1 << rng.randrange(8)
    path.write_bytes({"alter": data, "empty": b"", "cut": data[: rng.randrange(len(data))]}[how])


@pytest.mark.parametrize("name", ["voting", "loglinear", "images"])
def test_damage_to_any_file_is_named_and_changes_no_answer(name, few, tmp_path):
    store, rng = shutil.copytree(FOLDER / f"{name}.zarr", tmp_path / "store"), random.Random(0)
    predict = ("predict", FOLDER / "loglinear.zarr", store) if name == "images" else ("predict", store, few)
    answer, codes = ok(*predict), set()
    paths = sorted(path for path in store.rglob("*") if path.is_file())
    ways = itertools.cycle(["delete", "empty", "alter", "cut", "alter"])
    trials = [*zip(paths, ways, strict=False), *((store / "zarr.json", next(ways)) for _ in range(5))]
    for path, how in trials:
        whole = path.read_bytes()
        damage(path, how, rng)
        forget_what_was_read()
        line = refused("verify", store)
        assert str(path) in line or "upgrade dpatch" in line, how
        done = cli(*predict)
        assert (done.code, done.out) in [(0, answer), (1, "")], (path, how)
        assert not done.code or str(path) in done.err or "upgrade dpatch" in done.err
        codes.add(done.code)
        path.write_bytes(whole)
    assert codes == {0, 1}


def test_overwrite_mends_a_damaged_model(few, tmp_path):
    command = ("fit", few, tmp_path / "model", *flags(RECIPES["voting"]))
    ok(*command)
    (tmp_path / "model/zarr.json").write_text("{")
    assert "--overwrite" in refused(*command)
    ok(*command, "--overwrite")
    assert "is whole" in ok("verify", tmp_path / "model")
    assert leftovers(tmp_path / "model") == []


def test_changed_images_are_not_mixed_with_unfinished_work(few, tmp_path, monkeypatch):
    images = shutil.copytree(few, tmp_path / "images")
    command = ("fit", images, tmp_path / "model", *flags(RECIPES["voting"]))
    with monkeypatch.context() as patch:
        patch.setattr("dpatch.store.manifest.commit", mock.Mock(side_effect=StoreError("on purpose")))
        refused(*command)
    first, *_, last = sorted(images.glob("*/*.png"))
    first.write_bytes(last.read_bytes())
    assert "unfinished work from other inputs" in refused(*command)
    ok(*command, "--overwrite")
    ok(*command[:2], tmp_path / "fresh", *command[3:])
    assert ok("predict", tmp_path / "model", few) == ok("predict", tmp_path / "fresh", few)


def test_every_command_refuses_a_newer_format(few, tmp_path):
    model = shutil.copytree(FOLDER / "voting.zarr", tmp_path / "model")
    root = model / "zarr.json"
    root.write_text(root.read_text().replace('"format":1', '"format":3'))
    commands = [(verb, model) for verb in ("info", "verify", "status", "compact")]
    for command in [*commands, ("predict", model, few), ("add", model, few), ("fit", few, model)]:
        assert "has format 3, and this dpatch reads up to 2; upgrade dpatch" in refused(*command)


@pytest.mark.parametrize("verb", ["overwrite", "add", "remove", "compact"])
def test_a_full_disk_leaves_the_last_model_whole(verb, few, folders, tmp_path, monkeypatch):
    model, recipe = tmp_path / "model", flags(RECIPES["voting"])
    ok("fit", few, model, *recipe)
    ok("remove", model, few / "3")
    command = {
        "overwrite": ("fit", few, model, *recipe, "--overwrite"),
        "add": ("add", model, folders[1]),
        "remove": ("remove", model, few / "5"),
        "compact": ("compact", model),
    }[verb]
    answer = ok("predict", model, few)
    finished = shutil.copytree(model, tmp_path / "finished")
    ok(*[finished if word == model else word for word in command])

    def open_until_full(path, mode):
        file = builtins.open(path, mode)  # noqa: SIM115
        if mode == "wb" and (next(writes) >= room or "/zarr.json." in path):
            file.close()
            raise OSError(errno.ENOSPC, "No space left on device")
        return file

    # With the most room, it is the commit itself that fails.
    for room in (0, 1, 5, 20, 40, 10**6):  # noqa: B007
        writes = itertools.count()
        with monkeypatch.context() as patch:
            patch.setattr(files, "open", open_until_full, raising=False)
            assert "No space left on device; free some space" in refused(*command)
        forget_what_was_read()
        assert ok("predict", model, few) == answer
    assert "is whole" in ok("verify", model)
    ok(*command)
    assert ok("predict", model, few) == ok("predict", finished, few)
    assert leftovers(model) == []
