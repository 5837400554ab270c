"""What several test modules share."""

import contextlib
import io
import subprocess
import sys
import warnings
from typing import NamedTuple
from unittest import mock

import numpy as np
from PIL import Image

# Recipes that fit the digits in about a second.
VOTING = {"preset": "koelsch2004", "size": 16, "distance": "euclidean"}
HISTOGRAMS = {"preset": "deselaers2005", "size": 16, "points": "dense", "patch_size": 7, "clusters": 64}


class Digits(NamedTuple):
    train: np.ndarray
    train_labels: np.ndarray
    test: np.ndarray
    test_labels: np.ndarray


class Finished(NamedTuple):
    code: int
    out: str
    err: str


def write_folder(root, images, labels):
    for number, (image, label) in enumerate(zip(images, labels, strict=True)):
        (root / str(label)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(root / str(label) / f"{number:04d}.png")
    return root


def flags(options):
    """Settings as command-line options."""
    return [word for name, value in options.items() for word in (f"--{name.replace('_', '-')}", str(value))]


def cli(*words):
    """Run the command line in this process, which saves the start-up."""
    from dpatch.cli.app import main

    out, err, code = io.StringIO(), io.StringIO(), 0
    with (
        mock.patch.object(sys, "argv", ["dpatch", *map(str, words)]),
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
        warnings.catch_warnings(),
    ):
        try:
            main()
        except SystemExit as stop:
            code = stop.code or 0
    return Finished(code, out.getvalue(), err.getvalue())


def cli_process(*words, **options):
    """Run the command line as a process of its own."""
    command = [sys.executable, "-m", "dpatch", *map(str, words)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=600, **options)
    return Finished(done.returncode, done.stdout, done.stderr)
