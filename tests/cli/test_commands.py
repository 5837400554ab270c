import csv
import io
import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from dpatch.store.files import Store
from dpatch.store.manifest import read_manifest
from tests.support import HISTOGRAMS, VOTING, cli, cli_process, flags, write_folder


@pytest.fixture(scope="module")
def model(folders, tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "m.zarr"
    assert cli("fit", folders[0], path, *flags(VOTING), "--index", "scan", "--shard-size", 4000).code == 0
    return path


def rows_of(text):
    return list(csv.DictReader(io.StringIO(text)))


def contents(folder):
    """A root is new after any job, even if its manifest is not."""
    files = {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    return files | {folder / "zarr.json": read_manifest(Store.at(folder))}


def test_predict_and_evaluate_agree(model, folders, tmp_path):
    assert cli("predict", model, folders[1], "-o", tmp_path / "out.csv")[:2] == (0, "")
    rows, summary = (
        rows_of((tmp_path / "out.csv").read_text()),
        json.loads(cli("evaluate", model, folders[1], "--json").out),
    )
    wrong = [row["predicted"] != row["path"].split("/")[-2] for row in rows]
    assert list(rows[0]) == ["path", "predicted", "probability", "error"] and os.path.isfile(rows[0]["path"])
    assert (summary["images"], summary["error_rate"]) == (100, np.mean(wrong)) and summary["error_rate"] < 0.1
    assert rows_of(cli("predict", model, rows[5]["path"]).out) == [rows[5]]


def test_info_shows_the_index(model):
    text, (member,) = cli("info", model).out, json.loads(cli("info", model, "--json").out)["members"]
    assert member["shards"] > 3 and member["recall"] >= 0.95
    for line in (
        f"shards: {member['shards']}",
        f"probes: {member['probes']:g}",
        "walk width: 0",
        "training images",
    ):
        assert line in text


def test_bad_input_gets_one_line_with_the_cause(model, folders, tmp_path):
    (tmp_path / "empty").mkdir()
    shutil.copytree(folders[0] / "3", tmp_path / "one/3")
    (tmp_path / "list.csv").write_text(f"path,label\n{next(folders[1].rglob('*.png'))},1\n")
    new = tmp_path / "new.zarr"
    for words, cause in [
        (("fit", tmp_path / "nowhere", new), "does not exist"),
        (("fit", tmp_path / "empty", new), "no images"),
        (("fit", tmp_path / "one", new), "at least two classes"),
        (("fit", folders[0], new, "--dimensions", "-1"), "dimensions cannot be"),
        (("fit", folders[0], new, "--config", tmp_path / "no.toml"), "no.toml"),
        (("fit", folders[0], new, "--workers", "0"), "1 or more"),
        (("fit", folders[0], new, "--detach"), "--scheduler"),
        (("fit", folders[0], tmp_path / "one", "--overwrite"), "not a dpatch store"),
        (("fit", folders[0], model), "--overwrite"),
        (("predict", new, folders[1]), "does not exist"),
        (("predict", folders[0], folders[1]), "not a dpatch model"),
        (("predict", model, tmp_path / "list.csv", "-o", tmp_path / "list.csv"), "one of the inputs"),
        (("predict", model, folders[1], "-o", tmp_path / "no/out.csv"), "missing"),
    ]:
        done = cli(*words)
        assert (done.code, done.out, done.err.count("\n")) == (1, "", 1) and cause in done.err, done
    assert not new.exists()


def test_a_dry_run_prints_the_plan_and_writes_nothing(folders, tmp_path):
    done = cli("fit", folders[0], tmp_path / "m", *flags(VOTING), "--dry-run")
    assert done.code == 0 and "15,000 patches" in done.out and not (tmp_path / "m").exists()
    assert "--memory" in cli("fit", folders[0], tmp_path / "m", *flags(VOTING), "--memory", "200MB").err


def spoiled(folders, tmp_path, count):
    folder = shutil.copytree(folders[0], tmp_path / "spoiled")
    broken = sorted(folder.rglob("*.png"))[:count]
    for path in broken:
        path.write_bytes(path.read_bytes()[:50])
    return folder, broken


def test_an_unreadable_image_is_named_and_stops_nothing(folders, tmp_path):
    folder, (broken,) = spoiled(folders, tmp_path, 1)
    fitted = cli("fit", folder, tmp_path / "m", *flags(VOTING))
    assert fitted.code == 0 and str(broken) in fitted.err and "299 images" in fitted.out
    assert json.loads(cli("info", tmp_path / "m", "--json").out)["unreadable"][0][0] == str(broken)
    predicted = cli("predict", tmp_path / "m", folder)
    first, *others = rows_of(predicted.out)
    assert (
        predicted.code == 1
        and first["error"]
        and not first["predicted"]
        and all(row["predicted"] for row in others)
    )
    summary = json.loads(cli("evaluate", tmp_path / "m", folder, "--json").out)
    assert (summary["trained_on"]["images"], summary["unreadable"]) == (299, 1)


@pytest.mark.parametrize(("count", "cause"), [(16, "over 5%"), (40, "class '0'")])
def test_a_fit_that_loses_too_much_fails_and_leaves_the_old_model_whole(
    model, folders, tmp_path, count, cause
):
    old = shutil.copytree(model, tmp_path / "m")
    before, done = (
        contents(old),
        cli("fit", spoiled(folders, tmp_path, count)[0], old, *flags(VOTING), "--overwrite"),
    )
    assert done.code == 1 and cause in done.err and contents(old) == before


def test_unknown_labels_are_named_and_count_as_errors(model, digits, tmp_path):
    done = cli("evaluate", model, write_folder(tmp_path, digits.test[:4], ["cat"] * 4), "--json")
    assert json.loads(done.out)["error_rate"] == 1 and "cat" in done.err


def test_names_stay_text_in_a_spreadsheet_and_a_terminal(digits, tmp_path):
    names = ["=1+1", "-1", "[red]\x1b[2Jx"]
    folder = write_folder(tmp_path / "in", digits.train[:3], names)
    cli("fit", folder, tmp_path / "m", *flags(VOTING))
    cli("predict", tmp_path / "m", folder, "-o", tmp_path / "out.csv")
    assert {row["predicted"] for row in rows_of((tmp_path / "out.csv").read_text())} == {
        "'=1+1",
        "-1",
        names[2],
    }
    for done in (cli("info", tmp_path / "m"), cli("predict", tmp_path / "m", folder)):
        assert "\x1b" not in done.out and "[red]\\x1b[2Jx" in done.out


def test_a_hundred_megapixels_get_an_answer(model, digits, tmp_path):
    Image.fromarray(digits.train[0]).resize((10_000, 10_000), Image.Resampling.NEAREST).save(
        tmp_path / "huge.tif"
    )
    assert rows_of(cli("predict", model, tmp_path / "huge.tif").out)[0]["predicted"] == "0"


@pytest.mark.parametrize(
    ("options", "count"), [({"preset": "koelsch2004", "size": 12, "patches": 12}, 10), (HISTOGRAMS, 6)]
)
def test_compare_gives_each_method_the_error_of_its_own_fit(digits, folders, tmp_path, options, count):
    done = cli("compare", *folders, *flags(options), "--json")
    rows = json.loads(done.out)
    assert len(rows) == count and all(
        row["interval"][0] <= row["error_rate"] <= row["interval"][1] for row in rows
    )
    assert done.err.splitlines().count("decode-images") == 1
    cli("fit", folders[0], tmp_path / "m", *flags(options))
    assert (
        json.loads(cli("evaluate", tmp_path / "m", folders[1], "--json").out)["errors"] == rows[-1]["errors"]
    )


def test_compares_baseline_is_the_nearest_whole_image(digits, folders):
    distances = ((digits.test[:, None].astype(int) - digits.train) ** 2).sum(axis=(2, 3))
    error = (digits.train_labels[distances.argmin(axis=1)] != digits.test_labels).mean()
    lines = cli("compare", *folders, *flags(HISTOGRAMS | {"size": 8, "patch_size": 5})).out.splitlines()
    assert lines[1].startswith("whole image") and f" {error:.2%}  " in lines[1][:45]


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "dpatch", "fit", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "--patch-size" in done.stdout and "typer" in imported
    assert not imported & {"numpy", "dask", "numba", "zarr", "sklearn"}


def test_the_demo_runs_on_a_local_cluster(tmp_path):
    done = cli_process("demo", cwd=tmp_path)
    assert done.code == 0 and "Dashboard: http://127.0.0.1:" in done.err
    assert "store-shards" in done.err and "build-shards" not in done.err
    assert float(done.out.split("Error rate:")[1].strip(" %\n")) < 5
