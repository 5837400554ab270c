"""All of Fashion-MNIST, and a tenth of it, on two workers of 1.5 GB; and the plan for a billion patches.

python benchmarks/past_memory.py [kernel] [kernel-1000] [kernel-1000-scan] [loglinear] [loglinear-1000] [billion]
"""

import json
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import numpy as np
import psutil
from common import dpatch_command, fashion, machine, timed
from PIL import Image

from dpatch.model.plan import Shape, plan_member, readable_bytes
from dpatch.settings import Settings
from dpatch.store.files import Store

MEMORY = 1_500_000_000

# 441 patches in each image.
PATCHES = {"preset": "koelsch2004", "points": "dense", "patch_size": 8, "distance": "euclidean"}
LOGLINEAR = PATCHES | {"rule": "loglinear", "clusters": 512}
CASES = {
    "kernel": (PATCHES, 10),
    "kernel-1000": (PATCHES, 1000),
    "kernel-1000-scan": (PATCHES | {"index": "scan"}, 1000),
    "loglinear": (LOGLINEAR, 10),
    "loglinear-1000": (LOGLINEAR, 1000),
}


class Watch(threading.Thread):
    """The peak memory of this process and of its workers, and the peak size of a folder."""

    def __init__(self, workers, folder):
        super().__init__(daemon=True)
        self.processes, self.folder = [psutil.Process(pid) for pid in (None, *workers)], Store.at(folder)
        self.peaks, self.disk, self.done = [0] * len(self.processes), 0, threading.Event()

    def run(self):
        looked = 0
        while not self.done.wait(0.05):
            self.peaks = [
                max(peak, own.memory_info().rss) for peak, own in zip(self.peaks, self.processes, strict=True)
            ]
            if time.monotonic() > looked + 1:
                self.disk, looked = (
                    max(self.disk, self.free - psutil.disk_usage(self.folder.url).free),
                    time.monotonic(),
                )

    def __enter__(self):
        self.free = psutil.disk_usage(self.folder.url).free
        self.start()
        return self

    def __exit__(self, *_):
        self.done.set()
        self.join()


def finer_classes(images, labels):
    """Each class cut into 100 by k-means; label // 100 is the real class."""
    from dpatch.clustering import lbg
    from dpatch.kernels.centres import nearest

    finer = labels.astype(int) * 100
    for label in range(10):
        own = images[labels == label, ::2, ::2].reshape(-1, 196).astype(np.float32)
        centres = lbg.cluster(own, lbg.schedule(100), np.random.default_rng(0), even=True).centres
        finer[labels == label] += nearest(own, centres)[0]
    return finer


def one_image(model, folder):
    """The bytes that a fresh process reads from the model for one image, and the command's time."""
    Image.fromarray(fashion("t10k")[0][0]).save(image := folder / "one.png")
    script = """
import sys, dpatch
from dpatch.store.files import Store
read, ranges, whole = [], Store.read_ranges, Store.read
Store.read_ranges = lambda self, name, spans: read.extend(b - a for a, b in spans) or ranges(self, name, spans)
Store.read = lambda self, name: read.append(len((data := whole(self, name)) or b"")) or data
dpatch.load(sys.argv[1]).predict(sys.argv[2])
print(sum(read))
"""
    read = int(subprocess.check_output([sys.executable, "-c", script, model, image]))
    seconds = timed(dpatch_command, "predict", model, image, repeat=2)[1]
    return {"one image reads": readable_bytes(read), "one image takes, s": round(seconds, 1)}


def run(case, count, folder):
    """In a process of its own, so that each peak is this run's."""
    import os

    from dpatch.data.sources import open_source
    from dpatch.runtime.session import session
    from dpatch.verbs.fit import Training, fit
    from dpatch.verbs.info import describe
    from dpatch.verbs.predict import predict

    (options, classes), (images, labels), (tests, truth) = CASES[case], fashion("train"), fashion("t10k")
    images, labels, tests = images[:count], labels[:count], tests[: count // 6]
    training = Training.of(
        open_source(images, finer_classes(images, labels) if classes > 10 else labels), options
    )
    plan, store = training.plan(), Store.at(folder / "model.zarr")
    with session(Settings(memory=MEMORY), workers=2) as runner:
        workers = runner.client.run(os.getpid)
        with Watch(workers.values(), folder) as watch:
            model, fitting = timed(fit, runner, training, store)
            disk = watch.disk
            predictions, predicting = timed(predict, runner, model, open_source(tests), str(folder))
        survived = runner.client.run(os.getpid) == workers
    facts = describe(store)
    result = {
        "fit, s": round(fitting),
        "predict, s": round(predicting),
        "error": float((np.array(predictions.predicted) // (classes // 10) != truth[: len(tests)]).mean()),
        "no worker killed": survived,
        "client": readable_bytes(watch.peaks[0]),
        "largest worker": readable_bytes(max(watch.peaks[1:])),
        "peak disk": readable_bytes(disk),
        "model": readable_bytes(facts["bytes"]),
        "member": facts["members"][0],
        "plan": plan.describe(MEMORY),
    }
    print(
        case,
        count,
        json.dumps(result | (one_image(store.url, folder) if "kernel" in case else {})),
        flush=True,
    )


def billion():
    for images in (10**4, 10**5, 10**6):
        plan = plan_member(Shape(images, 1000, 64 * 85, 4 * 64 * 85, 1000), Settings())
        print(plan.describe(8 * 10**9))
        print(
            f"  {plan.tasks:,} tasks; pieces of {readable_bytes(plan.smallest_piece)}; "
            f"coordinator {readable_bytes(plan.coordinator_bytes)}"
        )


if __name__ == "__main__":
    if len(sys.argv) == 3 and sys.argv[2].isdigit():
        with tempfile.TemporaryDirectory() as scratch:
            run(sys.argv[1], int(sys.argv[2]), Path(scratch))
    else:
        print(machine(), flush=True)
        for name in sys.argv[1:] or [*CASES, "billion"]:
            if name == "billion":
                billion()
            for size in ("6000", "60000") if name in CASES else ():
                subprocess.run([sys.executable, __file__, name, size], check=True)
