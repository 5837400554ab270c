"""`info` reads what the last commit stored."""

import subprocess
import sys

import numpy as np

import dpatch
from dpatch.model.facts import model_facts
from dpatch.model.model import Model
from tests.clusters import ok
from tests.support import VOTING, flags, write_folder


def test_the_stored_facts_follow_every_change(digits, tmp_path):
    first, later = (
        write_folder(tmp_path / name, digits.train[rows], digits.train_labels[rows])
        for name, rows in (("first", np.s_[:60]), ("later", np.s_[60:80]))
    )
    model, lean, seen = tmp_path / "model", tmp_path / "lean", []
    for words, path in (
        (("fit", first, model, *flags(VOTING)), model),
        (("add", model, later), model),
        (("remove", model, later), model),
        (("compact", model), model),
        (("export", model, lean, "--include-patches"), lean),
    ):
        ok(*words)
        shown, facts = dpatch.load(path).info(), model_facts(Model.open(path))
        assert {name: shown[name] for name in facts} == facts
        seen.append((facts["members"][0]["tiers"], facts["removed_until_compacted"], facts["holds"][:4]))
    assert seen == [(1, 0, "the "), (2, 0, "the "), (2, 20, "the "), (1, 0, "the "), (1, 0, "only")]

    script = f"""
import sys
from dpatch.cli.app import app
app(["info", {str(model)!r}], standalone_mode=False)
print("numba" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).endswith("\nFalse\n")
