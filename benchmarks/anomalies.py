"""The detector with no options, on sets in MVTec's layout and on one core.

    python benchmarks/anomalies.py DEFECTS [SET ...] [--trials TRIAL ...] [--patchcore FOLDER]

FOLDER holds SET.npz from benchmarks/patchcore.py, run on one core too. Times are CPU-seconds.
"""

import argparse
import multiprocessing
import tempfile
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from common import machine, on_one_core
from PIL import Image
from scipy.stats import binom
from sklearn.metrics import roc_auc_score

import dpatch
from dpatch.data.masks import find_masks, read_mask
from dpatch.features.planes import resized
from dpatch.verbs.evaluate_detector import pixel_counts


def good_images(folder, count=None, seed=0):
    paths = sorted((folder / "train/good").iterdir())
    return [paths[row] for row in sorted(np.random.default_rng(seed).permutation(len(paths))[:count])]


def fitted(images, **settings):
    started = time.process_time()
    return dpatch.PatchDetector(**settings).fit(images), time.process_time() - started


def one_image(detector, folder):
    """The median time of a warm `predict`, from a file."""
    times = []
    for path in sorted(folder.glob("test/*/*"))[::8]:
        started = time.process_time()
        detector.predict(path)
        times.append(time.process_time() - started)
    return np.median(times)


def figures(summary):
    names = ("auc", "pixel_auc", "aupro", "detection_rate", "false_alarm_rate", "shift")
    return ", ".join(f"{name} {100 * summary[name]:.2f}" for name in names if summary.get(name) is not None)


def fit_and_save(folder, target):
    """In a process of its own, whose peak memory is that of the fit."""
    detector, seconds = fitted(folder / "train/good")
    detector.save(target)
    # `getrusage` would give the parent's peak, if that is higher.
    return seconds, 1024 * int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])


def every_image(folder):
    with tempfile.TemporaryDirectory() as target:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            seconds, peak = pool.submit(fit_and_save, folder, target).result()
        detector = dpatch.load(target)
        evaluation = detector.evaluate(folder / "test")
        yield f"{figures(evaluation.summary())}; {' '.join(detector.info()['choice'][-2:])}"
        yield f"fit {seconds:.0f} s in {peak / 1e9:.2f} GB, one image {one_image(detector, folder):.3f} s"
        p_values = evaluation.predictions.p_values[~evaluation.defective]
        yield "; ".join(alarms(p_values, rate) for rate in (0.01, 0.05)) + " good test images"


def alarms(p_values, rate):
    low, high = binom.interval(0.95, len(p_values), rate)
    return (
        f"at {rate}: {np.sum(p_values <= rate)} alarms ({low:.0f} to {high:.0f} expected) in {len(p_values)}"
    )


def few(folder):
    for seed in range(3):
        detector, seconds = fitted(good_images(folder, 8, seed))
        summary = detector.evaluate(folder / "test").summary()
        yield f"{figures(summary)}, fit {seconds:.0f} s; {' '.join(detector.info()['choice'][-2:])}"


def fresh_alarms(folder):
    """On the training images that a fit on 99 of them has not seen."""
    for seed in range(3):
        some = good_images(folder, 99, seed)
        p_values = fitted(some)[0].detect(sorted({*good_images(folder)} - {*some})).p_values
        yield "; ".join(alarms(p_values, rate) for rate in (0.01, 0.05))


def spoiled(folder):
    """The defects that go into the training images are left out of the test."""
    good, defects = (
        good_images(folder),
        [path for path in sorted(folder.glob("test/*/*")) if path.parent.name != "good"],
    )
    mixed = np.random.default_rng(0).choice(defects, round(len(good) * 2 / 98), replace=False).tolist()
    detector = fitted(good + mixed)[0]
    aside = [Path(one["path"]) in mixed for one in detector.strangest_ if not one["matches"]]
    summary = detector.evaluate(folder / "test").summary()
    yield f"{figures(summary)}; set aside {sum(aside)} of {len(mixed)} defects, and {aside.count(False)} good images"


def growth(folder):
    """A tenth of the images, to set beside all of them."""
    detector, seconds = fitted(good_images(folder, len(good_images(folder)) // 10))
    yield f"fit {seconds:.0f} s, one image {one_image(detector, folder):.3f} s"


def pixels(folder):
    detector, seconds = fitted(folder / "train/good", network="none")
    yield f"{figures(detector.evaluate(folder / 'test').summary())}, fit {seconds:.0f} s"


def patchcore(folder, file):
    found = dict(np.load(file))
    paths = [str(folder / path) for path in found["paths"]]
    defects = [path for path in paths if Path(path).parent.name != "good"]
    masks, counts = dict(zip(defects, find_masks(str(folder / "ground_truth"), defects), strict=True)), []
    for path, scores in zip(paths, found["maps"], strict=True):
        size = Image.open(path).size[::-1]
        mask = read_mask(masks[path], size) if path in masks else np.zeros(size, bool)
        counts.append(
            pixel_counts(resized(scores[:, :, None], size)[:, :, 0], mask, np.median(found["scores"]))
        )
    summary = {"auc": roc_auc_score([path in masks for path in paths], found["scores"])}
    return (
        f"{figures(summary | sum(counts[1:], counts[0]).figures())}; fit {found['fit_seconds']:.0f} s "
        f"in {found['peak_bytes'] / 1e9:.2f} GB, one image {found['predict_seconds']:.3f} s"
    )


TRIALS = {
    "all": every_image,
    "few": few,
    "alarms": fresh_alarms,
    "spoiled": spoiled,
    "growth": growth,
    "pixels": pixels,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("defects", type=Path)
    parser.add_argument("sets", nargs="*")
    parser.add_argument("--trials", nargs="*", choices=TRIALS, default=list(TRIALS))
    parser.add_argument("--patchcore", type=Path)
    arguments = parser.parse_args()
    on_one_core()
    warnings.simplefilter("ignore", dpatch.DpatchWarning)
    print(machine())
    for folder in [arguments.defects / name for name in arguments.sets] or sorted(
        arguments.defects.iterdir()
    ):
        if arguments.patchcore:
            print(f"{folder.name}, PatchCore:", patchcore(folder, arguments.patchcore / f"{folder.name}.npz"))
        for name in arguments.trials:
            for line in TRIALS[name](folder):
                print(f"{folder.name}, {name}: {line}", flush=True)


if __name__ == "__main__":
    main()
