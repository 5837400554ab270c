"""Collections that no worker can hold, and the plan beside what they took.

    python benchmarks/past_memory.py million           a million images and a tenth of that, on two workers of 4 GB
    python benchmarks/past_memory.py heads             each head on Fashion-MNIST, on two workers of 1.5 GB
    python benchmarks/past_memory.py photographs DATA  each head on Caltech
    python benchmarks/past_memory.py classes           1,000 classes
    python benchmarks/past_memory.py billion           the plan alone

The million takes about 60 GB of disk space in the temporary folder.
"""

import dataclasses
import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import dask.array
import numpy as np
import psutil
import zarr
from common import fashion, machine, split_of, timed

from dpatch.data.given import open_source
from dpatch.model.plan import plan, readable_bytes
from dpatch.model.training import Training
from dpatch.runtime.runner import ThreadRunner
from dpatch.runtime.session import session
from dpatch.runtime.writer import Writer
from dpatch.settings import Settings
from dpatch.store.files import Store
from dpatch.verbs.fit import fit
from dpatch.verbs.info import describe
from dpatch.verbs.predict import predict

# 441 patches in each image, or 210.
DENSE = {"preset": "koelsch2004", "points": "dense", "patch_size": 8, "distance": "euclidean"}
EVEN = DENSE | {"points": "even", "patches": 210}
HEADS = {
    "kernel": {"rule": "kernel"},
    "vote, nndescent": {"rule": "vote", "index": "nndescent"},
    "nearest": {"rule": "nearest", "clusters": 512},
    "naive-bayes": {"rule": "naive-bayes", "clusters": 512},
    "gaussian": {"rule": "gaussian", "clusters": 4096},
    "loglinear": {"rule": "loglinear", "clusters": 512},
    "loglinear, soft": {"rule": "loglinear", "clusters": 512, "assignment": "soft", "pooling": (1, 2)},
}
RUNS = {
    "million": [("kernel", 100_000), ("kernel", 1_000_000)],
    "heads": [(head, 20_000) for head in HEADS],
    "photographs": [(head, 900) for head in HEADS],
    "classes": [(head, count) for head in ("kernel", "loglinear") for count in (6000, 60_000)],
}


class Watch(threading.Thread):
    """The peak memory of this process and of its workers."""

    def __init__(self, workers):
        super().__init__(daemon=True)
        self.processes = [psutil.Process(pid) for pid in (None, *workers)]
        self.peaks = [0] * len(self.processes)
        self.start()

    def run(self):
        while True:
            try:
                sizes = [process.memory_info().rss for process in self.processes]
            except psutil.NoSuchProcess:
                return
            self.peaks = list(map(max, self.peaks, sizes))
            time.sleep(0.05)


class Stages:
    """The seconds of each stage."""

    def __init__(self):
        self.seconds, self.stage, self.since = {}, "start", time.monotonic()

    def progress(self, stage, done, total):
        self.seconds[self.stage] = self.seconds.get(self.stage, 0) + time.monotonic() - self.since
        if stage != self.stage:
            print(
                f"  {stage}, client {readable_bytes(psutil.Process().memory_info().rss)}",
                file=sys.stderr,
                flush=True,
            )
        self.stage, self.since = stage, time.monotonic()

    def note(self, text):
        pass

    def check(self):
        pass


def shifted(part, count, path):
    """Fashion-MNIST, each copy moved by up to two pixels. Whole pixels would give equal patches, stored once."""
    images, labels = fashion(part)
    stored, rng = (
        zarr.create_array(path, shape=(count, 28, 28), chunks=(500, 28, 28), dtype="u1"),
        np.random.default_rng(0),
    )
    for start in range(0, count, 10_000):
        rows = np.arange(start, min(start + 10_000, count)) % len(images)
        offsets = np.arange(28)[:, None] - np.arange(28) - rng.uniform(-2, 2, (2, len(rows), 1, 1))
        down, across = np.maximum(1 - np.abs(offsets), 0).astype(np.float32)
        stored[start : start + len(rows)] = np.rint(down @ images[rows] @ across).astype(np.uint8)
    return dask.array.from_zarr(stored), labels[np.arange(count) % len(images)]


def finer_classes(images, labels):
    """Each class cut into 100 by k-means; label // 100 is the real class."""
    from dpatch.clustering import lbg
    from dpatch.kernels.centres import nearest

    finer = labels.astype(int) * 100
    for label in range(10):
        rows = images[labels == label, ::2, ::2].reshape(-1, 196).astype(np.float32)
        centres = lbg.cluster(rows, lbg.schedule(100), np.random.default_rng(0), even=True).centres
        finer[labels == label] += nearest(rows, centres)[0]
    return finer


def task(kind, count, folder, data):
    """The training and the test images with their labels, the options, and a worker's memory."""
    if kind == "million":
        return (
            shifted("train", count, folder / "train"),
            shifted("t10k", count // 10, folder / "test"),
            EVEN,
            4e9,
        )
    if kind == "photographs":
        options = {"preset": "deselaers2005", "distance": "euclidean"}
        return *((path,) for path in split_of(data, "caltech")), options, 1.5e9
    (images, labels), (tests, truth) = fashion("train"), fashion("t10k")
    images, labels = images[:count], labels[:count]
    labels = finer_classes(images, labels) if kind == "classes" else labels
    return (images, labels), (tests[: count // 6], truth[: count // 6]), DENSE, 1.5e9


def run(kind, head, count, folder, data):
    """In a process of its own, so that each peak is this run's."""
    train, test, options, memory = task(kind, count, folder, data)
    store, stages, sizes, commit = Store.at(folder / "model.zarr"), Stages(), [], Writer.commit
    # The disk is fullest just before the commit.
    Writer.commit = lambda writer, new: sizes.append(timed(store.size)) or commit(writer, new)
    with session(Settings(memory=int(memory), workdir=str(folder)), workers=2, watchers=[stages]) as job:
        workers = job.runner.client.run(os.getpid)
        watch, started = Watch(workers.values()), time.monotonic()
        training = Training.of(open_source(*train), options | HEADS[head])
        model, planned = fit(job, training, store), training.plan()
        fitting, fit_peak = time.monotonic() - started - sizes[0][1], max(watch.peaks[1:])
        tests = open_source(*test)
        predictions, predicting = timed(predict, job, model, tests)
        survived = job.runner.client.run(os.getpid) == workers
    facts, predicted = describe(store), np.array(predictions.predicted)
    pairs = {
        "model": (planned.model_bytes, facts["bytes"]),
        "disk": (planned.disk_bytes, sizes[0][0]),
        "worker": (planned.worker_bytes(job.runner), fit_peak),
    }
    result = {
        "fit, s": round(fitting),
        "predict, s": round(predicting),
        "error": round(
            float(((predicted // 100 if kind == "classes" else predicted) != tests.labels).mean()), 4
        ),
        "no worker killed": survived,
        "client": readable_bytes(watch.peaks[0]),
        "largest worker": readable_bytes(max(watch.peaks[1:])),
        **{
            name: f"{readable_bytes(real)}, planned {guess / real - 1:+.0%}"
            for name, (guess, real) in pairs.items()
        },
        "files": len(store.files()),
        "root": readable_bytes((folder / "model.zarr/zarr.json").stat().st_size),
        "member": facts["members"][0],
        "stages": {name: round(seconds) for name, seconds in stages.seconds.items() if seconds >= 1},
    }
    print(kind, head, count, json.dumps(result), flush=True)


def billion():
    training = Training.of(open_source(*fashion("train")), EVEN)
    for images in (10**6, 5 * 10**6):
        planned = plan(dataclasses.replace(training.seen, count=images), 10, training.first)
        print(planned.describe(ThreadRunner(memory=8 * 10**9)))


if __name__ == "__main__":
    if sys.argv[1] == "one":
        with tempfile.TemporaryDirectory() as scratch:
            run(sys.argv[2], sys.argv[3], int(sys.argv[4]), Path(scratch), (sys.argv[5:] or [""])[0])
    elif sys.argv[1] == "billion":
        billion()
    else:
        print(machine(), flush=True)
        for name, size in RUNS[sys.argv[1]]:
            subprocess.run(
                [sys.executable, __file__, "one", sys.argv[1], name, str(size), *sys.argv[2:]], check=True
            )
