import json
import os
import re
import shutil
import subprocess
import sys
import warnings
from html import unescape

import numpy as np
import pytest

import dpatch
from dpatch.report.canvas import Canvas, drawable
from dpatch.report.pages import report_page
from dpatch.results import Evaluation, Predictions, Review
from tests.support import HISTOGRAMS, VOTING, cli, flags, write_folder

MARKUP, MATHS = '<b>&"x', "$\\frac{$ 猫\x1b[31m"

# The page may run no script, so one that holds it in a frame looks into it.
PROBE = """<iframe src="report.html" width="1280" height="900"></iframe><pre></pre><script>
onload = () => {
  const page = frames[0].document, all = selector => [...page.querySelectorAll(selector)];
  document.querySelector("pre").textContent = JSON.stringify({
    classes: all("#classes td:first-child").map(cell => cell.innerText),
    matrix: all("#matrix tbody th").map(cell => cell.innerText),
    bold: all("b").map(element => element.innerText),
    error: page.querySelector("#error-rate").innerText,
    pictures: all("img").map(image => image.naturalWidth),
    sections: [all("#roc").length, all(".mistake").length, all(".strips").length],
    fetched: frames[0].performance.getEntriesByType("resource").length,
    overflow: [page.documentElement, ...all(".scroll")].some(box => box.scrollWidth > box.clientWidth),
  });
};
</script>"""


def in_chromium(folder):
    """What the browser makes of `folder/report.html`."""
    if not (browser := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    (folder / "probe.html").write_text(PROBE)
    quiet = ("gpu", "quic", "background-networking", "component-update", "sync")
    command = [browser, "--headless", "--no-first-run", *(f"--disable-{name}" for name in quiet)]
    command += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command += [f"--user-data-dir={folder / 'profile'}", "--allow-file-access-from-files", "--dump-dom"]
    done = subprocess.run(
        [*command, (folder / "probe.html").as_uri()], capture_output=True, text=True, timeout=300
    )
    return json.loads(unescape(re.search("<pre>(.*?)</pre>", done.stdout)[1]))


def evaluation_of(probabilities, labels, classes):
    count = len(labels)
    return Evaluation(Predictions(["image"] * count, classes, np.array(probabilities), [""] * count), labels)


def test_the_report_in_a_browser(digits, tmp_path):
    names = np.where(digits.train_labels % 2, MARKUP, MATHS)
    train = write_folder(tmp_path / "train", digits.train[:60], names[:60])
    test = write_folder(tmp_path / "test", digits.train[60:], names[60:])
    cli("fit", train, tmp_path / "model.zarr", *flags(HISTOGRAMS))
    done = cli("evaluate", tmp_path / "model.zarr", test, "--json", "--report", tmp_path / "report.html")
    summary, source = json.loads(done.out), (tmp_path / "report.html").read_text()
    assert "Warning" not in done.err and "<script" not in source and "url(" not in source
    assert all(link.startswith("data:") for link in re.findall(r'(?:src|href)="([^"]*)', source))

    page = in_chromium(tmp_path)
    assert set(page["classes"]) == set(page["matrix"]) == {MARKUP, "$\\frac{$ 猫\\x1b[31m"}
    assert not any("x" in text for text in page["bold"])
    assert page["error"] == f"{summary['error_rate']:.2%}"
    assert page["sections"] == [1, min(summary["errors"], 6), 2] and summary["errors"]
    assert all(page["pictures"]) and not page["fetched"] and not page["overflow"]


def test_a_hundred_classes_fit_the_page(tmp_path):
    classes, rng = [f"class {number:02d}" for number in range(100)], np.random.default_rng(0)
    scores = np.tile(np.eye(100), (5, 1)) + 1.1 * rng.random((500, 100))
    evaluation = evaluation_of(scores / scores.sum(axis=1, keepdims=True), classes * 5, classes)
    (tmp_path / "report.html").write_bytes(report_page(Review("model", ["vote"], evaluation, [], [])))
    page = in_chromium(tmp_path)
    assert page["matrix"] == classes and not page["overflow"] and page["sections"] == [1, 0, 0]


def test_a_report_names_unknown_labels_and_unreadable_images(digits, tmp_path):
    model = dpatch.PatchClassifier(**VOTING).fit(digits.train[:50], digits.train_labels[:50])
    images = [digits.train[row] // 2 * 2 for row in range(3)] + [np.full((8, 8), np.nan)]
    model.evaluate(images, [77, 1, 5, 3], report=tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "count as errors: 77" in page and "Left out as unreadable: 1" in page
    assert re.findall(r"True class: (\d+)", page) == ["5", "77"]


def test_the_equal_error_rate():
    second = np.array([0.1, 0.2, 0.3, 0.7, 0.4, 0.6, 0.8, 0.9])
    evaluation = evaluation_of(np.c_[1 - second, second], list("aaaabbbb"), ["a", "b"])
    assert evaluation.roc()[2] == pytest.approx(0.25)
    assert evaluation.confusions() == {("a", "a"): 3, ("a", "b"): 1, ("b", "a"): 1, ("b", "b"): 3}
    assert evaluation_of([[0.5, 0.5]], ["a"], ["a", "b"]).roc() is None


def test_a_figure_shows_any_text_as_text_within_its_room():
    assert drawable(MATHS) == "$\\frac{$ \\u732b\\x1b[31m"
    canvas = Canvas.of_height(1)
    canvas.write(0, 0, MATHS + "long" * 500, room=3)
    with warnings.catch_warnings(action="error"):
        canvas.encoded()
    assert 2 < canvas.texts[0].get_window_extent().width / canvas.dpi < 3.2


def test_predicting_loads_nothing_that_draws(folders, tmp_path):
    cli("fit", folders[1], tmp_path / "model.zarr", *flags(VOTING))
    for words, unwanted in [
        (["--help"], {"numba", "dask", "scipy", "matplotlib", "jinja2"}),
        (["predict", tmp_path / "model.zarr", folders[1]], {"matplotlib", "dpatch.report.pages"}),
    ]:
        command = [sys.executable, "-X", "importtime", "-m", "dpatch", *words]
        log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
        loaded = {line.rpartition("|")[2].strip() for line in log.splitlines()}
        assert "typer" in loaded and not loaded & unwanted
