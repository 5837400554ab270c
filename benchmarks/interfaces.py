"""Each command and each Python method: in process, on a local cluster, and with everything in S3, 20 ms away.

python benchmarks/interfaces.py [--sizes 40 600] [--places process cluster s3] [--only commands methods]
"""

import argparse
import contextlib
import gc
import logging
import multiprocessing
import os
import shutil
import tempfile
import time
from pathlib import Path

import fsspec
import numpy as np
from common import byte_compile, dpatch_command, machine, markdown, timed
from PIL import Image
from scipy import ndimage

import dpatch

DELAY = 0.02
SIDE, CLASSES = 96, 4
VECTORS_PER_IMAGE = 200


def write_images(root, count):
    """Noise that is blurred along another direction in each class, as JPEG files."""
    rng = np.random.default_rng(count)
    for part, total in (("train", count), ("test", count), ("more", max(count // 10, CLASSES))):
        for number in range(total):
            label = number % CLASSES
            noise = ndimage.gaussian_filter(rng.standard_normal((SIDE, SIDE, 3)), (1 + label, 4 - label, 1))
            (folder := root / part / str(label)).mkdir(parents=True, exist_ok=True)
            pixels = np.clip(128 + 50 * noise / noise.std(), 0, 255).astype(np.uint8)
            Image.fromarray(pixels).save(folder / f"{number}.jpg")


def commands(data, out, count, run):
    model, index, one = f"{out}/model.zarr", f"{out}/index.zarr", f"{data}/train/0/0.jpg"
    train, test, more = (f"{data}/{part}" for part in ("train", "test", "more"))
    rows = {
        "ingest": ("ingest", train, f"{out}/images.zarr"),
        "tiles": ("tiles", more, f"{out}/tiles", "--tile", 48),
        "fit": ("fit", train, model),
        "predict": ("predict", model, test, "-o", f"{out}/test.csv"),
        "predict, one image": ("predict", model, one),
        "embed": ("embed", model, test, "-o", f"{out}/vectors.npz"),
        "evaluate": ("evaluate", model, test),
        "validate": ("validate", train, "--rule", "fisher", "--views", "none"),
        "compare": ("compare", train, test, "--preset", "deselaers2005", "--size", 24, "--clusters", 64),
        "explain": ("explain", model, one, "-o", f"{out}/why.png"),
        "index": ("index", train, index),
        "search": ("search", index, one, "--box", "20,20,48,48"),
        "audit": ("audit", index),
        "add": ("add", model, more),
        "remove": ("remove", model, one),
        "compact": ("compact", model),
        "export": ("export", model, f"{out}/lean.zarr", "--include-patches"),
        "verify": ("verify", model),
    }
    for name, words in rows.items():
        yield f"dpatch {name}", timed(dpatch_command, *words, *run)[1]
    for name in () if run else ("info", "status"):
        yield f"dpatch {name}", timed(dpatch_command, name, model)[1]


def methods(data, out, count, run):
    train, test, more = (f"{data}/{part}" for part in ("train", "test", "more"))
    one, work = f"{data}/train/0/0.jpg", {"workdir": f"{out}/work"}
    model, detector = dpatch.PatchClassifier(**work), dpatch.PatchDetector(network="none", **work)
    rng, made = np.random.default_rng(0), {}
    vectors = rng.standard_normal((2 * count * VECTORS_PER_IMAGE, 12), np.float32)
    stored, asked = np.split(vectors @ rng.standard_normal((12, 64), np.float32), 2)
    rows = {
        "PatchClassifier.fit": lambda: model.fit(train),
        "predict, predict_proba, classify": lambda: model.predict(test),
        "predict, one image": lambda: model.predict([one]),
        "transform": lambda: model.transform(test),
        "evaluate, score": lambda: model.evaluate(test),
        "validate": lambda: dpatch.PatchClassifier(rule="fisher", views="none", **work).validate(train),
        "explain": lambda: model.explain(one),
        "add": lambda: model.add(more),
        "remove": lambda: model.remove(one),
        "save": lambda: model.save(f"{out}/saved.zarr"),
        "load, info": lambda: dpatch.load(f"{out}/saved.zarr").info(),
        "index_images": lambda: made.update(images=dpatch.index_images(train, f"{out}/found.zarr")),
        "search": lambda: made["images"].search(one, (20, 20, 48, 48)),
        "audit": lambda: made["images"].audit(),
        "PatchDetector.fit": lambda: detector.fit(f"{train}/0"),
        "detect, predict, score_samples": lambda: detector.detect(f"{test}/0"),
        "maps": lambda: detector.maps(f"{test}/0"),
        "PatchIndex.build": lambda: made.update(rows=dpatch.PatchIndex.build(stored, f"{out}/rows.zarr")),
        "search, k = 10": lambda: made["rows"].search(asked, 10),
        "add, remove, compact": lambda: made["rows"].add(asked[::10]).remove([0]).compact(),
    }
    with dpatch.local_cluster(2) if run else contextlib.nullcontext():
        for name, call in rows.items():
            yield name, timed(call)[1]


def serve_s3(ports):
    from moto.server import DomainDispatcherApplication, create_backend_app
    from werkzeug.serving import make_server

    def delayed(*request):
        time.sleep(DELAY)
        return s3(*request)

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    s3, server = DomainDispatcherApplication(create_backend_app), make_server("127.0.0.1", 0, delayed, True)
    ports.put(server.port)
    server.serve_forever()


@contextlib.contextmanager
def s3_server():
    """moto's, from the extra `dev`."""
    spawning = multiprocessing.get_context("spawn")
    server = spawning.Process(target=serve_s3, args=(ports := spawning.Queue(),))
    server.start()
    os.environ |= {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{ports.get()}",
        "AWS_ACCESS_KEY_ID": "none",
        "AWS_SECRET_ACCESS_KEY": "none",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    try:
        yield fsspec.filesystem("s3")
    finally:
        gc.collect()  # Estimators delete their folders as they go.
        server.terminate()


def main():
    parser, kinds = argparse.ArgumentParser(description=__doc__), {"commands": commands, "methods": methods}
    parser.add_argument("--sizes", nargs="+", type=int, default=[40, 600], help="training images")
    parser.add_argument("--places", nargs="+", default=["process", "cluster", "s3"])
    parser.add_argument("--only", nargs="+", default=list(kinds), choices=list(kinds))
    given, table = parser.parse_args(), {}
    byte_compile()
    columns = [(count, place) for count in given.sizes for place in given.places]
    with tempfile.TemporaryDirectory() as scratch, s3_server() as s3:
        # A first, unrecorded round compiles the kernels.
        for number, (count, place) in enumerate([(40, "process"), *columns]):
            data, out = Path(scratch, f"images-{count}"), Path(scratch, "out")
            if not data.exists():
                write_images(data, count)
            shutil.rmtree(out, ignore_errors=True)
            out.mkdir()
            if place == "s3":
                for bucket in (data.name, f"out-{count}"):
                    s3.mkdir(bucket)
                s3.put(
                    [str(file) for file in data.glob("*/*/*")],
                    [str(file.relative_to(scratch)) for file in data.glob("*/*/*")],
                )
                data, out = f"s3://{data.name}", f"s3://out-{count}"
            for kind in given.only:
                for name, seconds in kinds[kind](data, out, count, ("--workers", 2) * (place == "cluster")):
                    if number:
                        table.setdefault(name, {})[count, place] = f"{seconds:.{1 if seconds > 0.95 else 2}f}"
                        print(count, place, name, table[name][count, place], flush=True)
    rows = [(name, *(cells.get(column, "") for column in columns)) for name, cells in table.items()]
    print(machine())
    print(markdown(("Seconds", *(f"{count:,}: {place}" for count, place in columns)), rows))


if __name__ == "__main__":
    main()
