"""Runs the `sh`, `bash` and `python` blocks of each page, in order, in a folder of that page's own.

The folder holds 16×16 digits, as `images/train/3/000.png` to `019.png` and `images/test/3/000.png` to
`004.png` for each digit; and washers in MVTec's layout, as `parts/`; and `slides/train/a.svs`,
with annotations, and `slides/test/b.svs`.
A page's Python blocks share their names. On the line above a block:

    <!-- not run: needs a cluster -->     skips it, for the reason given
    <!-- file: recipe.toml -->            writes it, in any language, to that file for the blocks below
"""

import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.parts import write_parts
from tests.slides import write_svs
from tests.textures import tissue, write_annotations

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(
    r"^(?: *<!-- (?P<mark>not run|file): (?P<note>[^\n]+?) -->\n+)? *```(?P<language>\w*)\n(?P<code>.*?)^ *```$",
    re.MULTILINE | re.DOTALL,
)
LANGUAGES = ("sh", "bash", "shell", "python")


def steps(text):
    return [
        block
        for block in BLOCK.finditer(text)
        if block["mark"] == "file" or (not block["mark"] and block["language"] in LANGUAGES)
    ]


PAGES = [
    page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if steps(page.read_text("utf-8"))
]


@pytest.fixture
def workplace(digits, tmp_path, monkeypatch):
    for part, images, labels, count in (("train", *digits[:2], 20), ("test", *digits[2:], 5)):
        for digit in range(10):
            (folder := tmp_path / "images" / part / str(digit)).mkdir(parents=True)
            for number, row in enumerate(np.flatnonzero(labels == digit)[:count]):
                Image.fromarray(images[row]).resize((16, 16)).save(folder / f"{number:03d}.png")
    write_parts(tmp_path / "parts", train=20, test=2)
    for seed, name in enumerate(("train/a", "test/b")):
        (slide := tmp_path / f"slides/{name}.svs").parent.mkdir(parents=True)
        write_svs(slide, tissue(seed), mpp=0.5)
    write_annotations(tmp_path / "slides/train/a.geojson")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)


def run(text, name):
    names = {"__name__": "__docs__"}
    for block in steps(text):
        code, line = textwrap.dedent(block["code"]), text.count("\n", 0, block.start("code"))
        if block["mark"]:
            Path(block["note"]).write_text(code, "utf-8")
        elif block["language"] == "python":
            exec(compile("\n" * line + code, name, "exec"), names)
        else:
            done = subprocess.run(["bash", "-euxo", "pipefail", "-c", code], capture_output=True, text=True)
            assert done.returncode == 0, f"{name}, line {line}:\n{done.stderr}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page_runs_as_written(page, workplace):
    run(page.read_text("utf-8"), str(page))


def test_marks_are_obeyed_and_a_failure_is_noticed(workplace):
    page = "<!-- not run: needs a cluster -->\n```sh\nfalse\n```\n<!-- file: a.toml -->\n```toml\nseed = 1\n```\n"
    run(page + "```sh\ncp a.toml b.toml\n```\n", "page")
    assert Path("b.toml").read_text() == "seed = 1\n"
    with pytest.raises(AssertionError, match="page, line 1"):
        run("```sh\nfalse\ntrue\n```\n", "page")


def test_nothing_installs_dpatch_from_an_index():
    files = [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("dpatch/**/*.py")]
    assert not [file for file in files if re.search(r"pip install \W?dpatch", file.read_text("utf-8"))]
