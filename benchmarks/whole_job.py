"""Whole commands: against a plain script, on one worker and on two, and for one image.

python benchmarks/whole_job.py DATA [start] [script] [workers] [ingest]
"""

import csv
import json
import os
import shutil
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import numpy as np
from common import byte_compile, dpatch_command, fashion, machine, split_of, timed
from PIL import Image


def numpy_saliency(grey):
    """Loupias's salient points with NumPy and PyWavelets."""
    import pywt
    from scipy import ndimage

    def largest_child(finer, shape):
        windows = np.lib.stride_tricks.sliding_window_view(np.pad(finer, (1, 3), "wrap"), (4, 4))
        best = windows[::2, ::2][: shape[0], : shape[1]].reshape(*shape, 16).argmax(axis=2)
        rows, columns = np.indices(shape)
        return (2 * rows - 1 + best // 4) % finer.shape[0], (2 * columns - 1 + best % 4) % finer.shape[1]

    laplacian, result = np.abs(ndimage.laplace(grey)), np.zeros(grey.size, np.float32)
    tracks = [(laplacian, 0 * laplacian, np.arange(grey.size).reshape(grey.shape))] * 3
    while min(grey.shape) >= 2:
        grey, details = pywt.dwt2(grey, "db2", mode="periodization")
        for orientation, (own, (finer, sums, pixels)) in enumerate(zip(np.abs(details), tracks, strict=True)):
            child = largest_child(finer, own.shape)
            tracks[orientation] = own, own + sums[child], pixels[child]
            np.maximum.at(result, pixels[child].ravel(), tracks[orientation][1].ravel())
    return result


def plain_script(train, test, lean):
    """The same recipe with Pillow, NumPy and scikit-learn, on all cores. Returns the error rate.

    The `lean` one does less: variance points for salient ones, a random start for k-means, and a fixed prior.
    """
    from scipy import ndimage
    from sklearn.cluster import MiniBatchKMeans
    from sklearn.decomposition import PCA
    from sklearn.linear_model import LogisticRegression, LogisticRegressionCV

    def patches(path):
        image = Image.open(path).convert("L")
        grey = (
            np.asarray(
                image.resize((round(image.width * 225 / image.height), 225), Image.Resampling.BILINEAR),
                np.float32,
            )
            / 255
        )
        if lean:
            strength = ndimage.uniform_filter(grey**2, 11) - ndimage.uniform_filter(grey, 11) ** 2
        else:
            strength = numpy_saliency(grey)
        rows, columns = np.unravel_index(np.argpartition(-strength.ravel(), 1000)[:1000], grey.shape)
        grid = (np.mgrid[0.5:15, 0.5:20].reshape(2, -1).T * grey.shape / (15, 20)).astype(int)
        windows = np.lib.stride_tricks.sliding_window_view(np.pad(grey, 5), (11, 11))
        return windows[np.append(rows, grid[:, 0]), np.append(columns, grid[:, 1])].reshape(1300, -1)

    def load(listing):
        rows = list(csv.DictReader(listing.read_text().splitlines()))
        with ThreadPoolExecutor() as pool:
            return np.concatenate(list(pool.map(patches, [listing.parent / row["path"] for row in rows]))), [
                row["label"] for row in rows
            ]

    def histograms(clusters):
        return np.stack([np.bincount(own, minlength=4096) for own in clusters.reshape(-1, 1300)]) / 1300

    (raw, labels), (test_raw, test_labels) = load(train), load(test)
    pca = PCA(40, svd_solver="covariance_eigh").fit(raw)
    means = MiniBatchKMeans(
        4096, batch_size=8192, init="random" if lean else "k-means++", n_init=1, random_state=0
    ).fit(pca.transform(raw))
    choosing = LogisticRegressionCV(Cs=np.logspace(1, 6, 6), cv=5, scoring="neg_log_loss", max_iter=1000)
    rule = (LogisticRegression(C=1e4, max_iter=1000) if lean else choosing).fit(
        histograms(means.labels_), labels
    )
    return (rule.predict(histograms(means.predict(pca.transform(test_raw)))) != test_labels).mean()


def fit_and_evaluate(train, test, model, options=(), run=()):
    """The error rate and the seconds, with the start-up of both commands."""
    shutil.rmtree(model, ignore_errors=True)
    fitting = timed(dpatch_command, "fit", train, model, *options, *run)[1]
    printed, testing = timed(dpatch_command, "evaluate", model, test, "--json", *run)
    return json.loads(printed)["error_rate"], fitting + testing


def against_script(data, folder):
    train, test = split_of(data, "motorbikes")
    for _ in range(2):  # The first run may compile.
        error, ours = fit_and_evaluate(train, test, folder / "m", ("--preset", "deselaers2005"))
    print(f"dpatch: {ours:.1f} s, error {error:.1%}")
    for name, lean in (("script", False), ("lean script", True)):
        error, theirs = timed(plain_script, train, test, lean)
        print(f"{name}: {theirs:.1f} s, error {error:.1%}; dpatch is {theirs / ours:.1f} times as fast")
    image = next((Path(data) / "caltech/test").glob("*/*"))
    print(f"one image: {timed(dpatch_command, 'predict', folder / 'm', image, repeat=3)[1]:.2f} s")


def workers(data, folder):
    options = ("--preset", "koelsch2004", "--patches", 2500)
    one, two = (
        fit_and_evaluate(*split_of(data, "caltech"), folder / "w", options, ("--workers", n))[1]
        for n in (1, 2)
    )
    print(f"one worker {one:.0f} s, two {two:.0f} s: {one / two:.2f} times as fast")
    image = next((Path(data) / "caltech/test").glob("*/*"))
    print(f"one image: {timed(dpatch_command, 'predict', folder / 'w', image, repeat=3)[1]:.2f} s")


def start(data, folder):
    """With no kernel compiled, as on a new machine; and then again."""
    train, test = split_of(data, "mednist")
    with mock.patch.dict(os.environ, NUMBA_CACHE_DIR=str(folder / "kernels")):
        first, second = (
            timed(dpatch_command, "fit", train, folder / name)[1] for name in ("first", "second")
        )
        print(f"the first fit {first:.1f} s, the second {second:.1f} s: {first - second:.1f} s of compiling")
        for words in (
            ("--help",),
            ("info", folder / "first"),
            ("predict", folder / "first", next(test.glob("*/*"))),
        ):
            print(f"{words[0]}: {timed(dpatch_command, *words, repeat=5)[1]:.2f} s")


def ingest(data, folder):
    images, labels = fashion("t10k")
    for number, image in enumerate(images):
        Image.fromarray(image).save(folder / f"{number}.png")
    seconds = []
    for count in (20_000, 200_000):
        for number in range(count):
            target = folder / str(count) / str(labels[number % len(images)]) / f"{number}.png"
            target.parent.mkdir(parents=True, exist_ok=True)
            target.write_bytes((folder / f"{number % len(images)}.png").read_bytes())
        seconds.append(timed(dpatch_command, "ingest", folder / str(count), folder / f"{count}.zarr")[1])
    print(
        f"ingest: 20,000 files {seconds[0]:.1f} s, 200,000 files {seconds[1]:.1f} s: "
        f"{seconds[1] / seconds[0]:.1f} times"
    )


if __name__ == "__main__":
    parts = {"start": start, "script": against_script, "workers": workers, "ingest": ingest}
    print(machine())
    byte_compile()
    for part in sys.argv[2:] or parts:
        with tempfile.TemporaryDirectory() as scratch:
            parts[part](sys.argv[1], Path(scratch))
