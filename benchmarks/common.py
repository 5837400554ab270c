"""What the benchmarks share: real data, clocks and tables."""

import compileall
import gzip
import importlib.util
import os
import platform
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from PIL import Image

CALTECH_TASKS = ("airplanes", "faces", "motorbikes")
FASHION = Path("/usr/share/datasets/fashion-mnist")  # Debian's package dataset-fashion-mnist
DOCS = Path(__file__).parents[1] / "docs"


def split_of(data, name):
    """The training and test images of a set in the data folder, or of a Caltech task."""
    if name in CALTECH_TASKS:
        return tuple(Path(data) / "caltech" / f"{name}-{part}.csv" for part in ("train", "test"))
    return tuple(Path(data) / name / part for part in ("train", "test"))


def fashion(part):
    """Images and labels of the part "train" or "t10k"."""
    files = (FASHION / f"{part}-{name}-ubyte.gz" for name in ("images-idx3", "labels-idx1"))
    images, labels = (gzip.decompress(file.read_bytes()) for file in files)
    return np.frombuffer(images, np.uint8, offset=16).reshape(-1, 28, 28), np.frombuffer(
        labels, np.uint8, offset=8
    )


def real_patches(
    data, count=1_000_000, queries=100_000, size=11, dimensions=40, whiten=False, tangents=False
):
    """Vectors from Caltech's training images, their images' numbers, and queries from its test images.

    Each image gives the third with most variance of some random patches.
    """
    from dpatch.features.encoder import Encoder
    from dpatch.features.patches import cut_patches
    from dpatch.features.planes import planes_of
    from dpatch.features.projection import Moments, learn_projection
    from dpatch.settings import Settings

    distance = "tangent" if tangents else "euclidean"
    settings = Settings(patch_size=size, dimensions=dimensions, whiten=whiten, distance=distance)
    rng = np.random.default_rng(0)

    def views(part, total):
        files = sorted((Path(data) / "caltech" / part).glob("*/*"))
        for file, share in zip(files, np.array_split(np.arange(total), len(files)), strict=True):
            image = np.asarray(Image.open(file).convert("L"), np.float32)[:, :, None] / 255
            planes, (height, width) = planes_of(image, settings), np.array(image.shape[:2]) - size + 1
            places = rng.choice(height * width, min(3 * len(share), height * width), replace=False)
            points = np.stack([0 * places, places // width + size // 2, places % width + size // 2], axis=1)
            yield planes, points[np.argsort(-cut_patches(planes, points, settings).var(axis=1))[: len(share)]]

    train = list(views("train", count))
    moments = Moments.of(
        np.concatenate([cut_patches(planes, points[::10], settings) for planes, points in train])
    )
    encoder = Encoder(learn_projection(moments, settings), settings)
    asked = np.concatenate([encoder.queries(*view) for view in views("test", queries)])
    groups = np.repeat(np.arange(len(train)), [len(points) for _, points in train])
    return (
        np.concatenate([encoder.vectors(*view) for view in train]),
        groups,
        asked if tangents else asked[:, 0],
    )


def real_tokens(data, count=250_000, queries=20_000):
    """As `real_patches`, but the last tokens of dinov2-small at unit length, from four sets."""
    from dpatch.networks import Session, load_network

    network = load_network("dinov2-small")
    session = Session(network, [network.about.blocks])

    def tokens(part, total):
        names = ("caltech", "flowers17", "rsscn7", "kth-tips")
        files = sorted(file for name in names for file in (Path(data) / name / part).glob("*/*"))
        for file in np.random.default_rng(0).permutation(files)[: -(-total // 256)]:
            image = np.asarray(Image.open(file).convert("RGB").resize((224, 224)), np.float32) / 255
            rows = session(image).grid.reshape(256, -1)
            yield rows / np.linalg.norm(rows, axis=1, keepdims=True)

    vectors, asked = (np.concatenate(list(tokens(*part))) for part in (("train", count), ("test", queries)))
    return vectors[:count], np.arange(count) // 256, asked[:queries]


def clusters(dimensions, count=45_000, queries=20_000):
    """Vectors in 300 clear clusters, sorted by cluster and with no groups, and queries from the same."""
    rng = np.random.default_rng(0)
    centres = rng.standard_normal((300, dimensions), np.float32)
    vectors, asked = (
        centres[members] + 0.5 * rng.standard_normal((len(members), dimensions), np.float32)
        for members in (np.sort(rng.integers(300, size=count)), rng.integers(300, size=queries))
    )
    return vectors, None, asked


def on_one_core():
    """Start this script again on one core, so that every library sizes its thread pools for that."""
    if len(cores := os.sched_getaffinity(0)) > 1:
        os.sched_setaffinity(0, {max(cores)})
        os.execv(sys.executable, sys.orig_argv)


def timed(work, *arguments, repeat=1, **options):
    """The result, and the least of the times in seconds."""
    times = []
    for _ in range(repeat):
        started = time.perf_counter()
        result = work(*arguments, **options)
        times.append(time.perf_counter() - started)
    return result, min(times)


def dpatch_command(*words):
    """Run the command line, and return what it printed."""
    command = [sys.executable, "-m", "dpatch", *map(str, words)]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr)
    return done.stdout


def byte_compile():
    """As pip does when it installs. Without that, every start would compile the Python sources."""
    compileall.compile_dir(importlib.util.find_spec("dpatch").submodule_search_locations[0], quiet=1)


def machine():
    names = [line for line in Path("/proc/cpuinfo").read_text().splitlines() if line.startswith("model name")]
    return f"{names[0].split(':')[1].strip() if names else platform.machine()}, {os.cpu_count()} cores"


def markdown(head, rows):
    return "\n".join("| " + " | ".join(map(str, row)) + " |" for row in [head, ["---"] * len(head), *rows])
