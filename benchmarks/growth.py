"""What adding a tenth more images costs, beside a full fit of them all.

    python benchmarks/growth.py FOLDER [--preset P ...]

FOLDER has a subfolder for each class. Every eleventh image is held back, and then added.
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from functools import partial

import numpy as np

import dpatch
from dpatch.images import list_images


def seconds(work: Callable[[], object]) -> np.ndarray:
    """By the clock, and of processor time."""
    started = np.array([time.perf_counter(), time.process_time()])
    work()
    return np.array([time.perf_counter(), time.process_time()]) - started


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder")
    parser.add_argument("--preset", nargs="+", default=["auto", "koelsch2004", "deselaers2005"])
    parser.add_argument("--index", help="of the voting rules")
    given = parser.parse_args()

    listing = list_images(given.folder, need_labels=True)
    paths, labels = np.array(listing.paths), np.array(listing.labels)
    later = np.arange(len(paths)) % 11 == 10
    print(f"{np.sum(~later):,} images, and {later.sum():,} more\n")
    print("| Preset | Full fit | Add | Share | Share of processor time |\n| --- | --- | --- | --- | --- |")
    for preset in given.preset:
        with tempfile.TemporaryDirectory() as workdir:
            new = partial(dpatch.PatchClassifier, preset, index=given.index, workdir=workdir)
            # This first fit also pays for imports and compilation.
            grown = new().fit(paths[~later], labels[~later])
            add = seconds(partial(grown.add, paths[later], labels[later]))
            fit = seconds(partial(new().fit, paths, labels))
        shares = add / fit
        print(
            f"| {preset} | {fit[0]:.1f} s | {add[0]:.1f} s | {shares[0]:.0%} | {shares[1]:.0%} |", flush=True
        )


if __name__ == "__main__":
    main()
