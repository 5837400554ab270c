"""Runs anomalib's PatchCore with its defaults on one set in MVTec's layout, for benchmarks/anomalies.py.

    python benchmarks/patchcore.py SET OUT.npz [--whole]

It needs an environment with anomalib, and no dpatch. PatchCore's coreset takes hours on a CPU, in steps of equal cost.
Without --whole, some of those steps are timed, and the same greedy choice is then made in batches.
"""

import argparse
import resource
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

# anomalib's dependencies would take this folder's modules for packages of the same names.
sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != Path(__file__).resolve().parent]


TIMED_STEPS, CANDIDATES = 100, 2048


def farthest_points(features, first, count):
    """Greedy k-centres. Among the farthest candidates it is exact for as long as they lead all the others."""
    import torch

    chosen, gaps = [first], torch.cdist(features, features[first][None])[:, 0]
    while len(chosen) < count:
        far, rows = gaps.topk(CANDIDATES)
        bar, between, new = float(far[-1]), torch.cdist(features[rows], features[rows]).fill_diagonal_(0), []
        while len(chosen) + len(new) < count and (not new or far.max() >= bar):
            new.append(int(rows[best := far.argmax()]))
            far = torch.minimum(far, between[best])
        for part, own in zip(features.split(4096), gaps.split(4096), strict=True):
            torch.minimum(own, torch.cdist(part, features[new]).amin(dim=1), out=own)
        chosen += new
    return chosen


def shorten_coreset(owed):
    """`owed` gets the seconds that the rest of anomalib's own steps would have taken, less those spent here."""
    from anomalib.models.components.sampling.k_center_greedy import KCenterGreedy

    original = KCenterGreedy.select_coreset_idxs

    def select(self):
        count, self.coreset_size = self.coreset_size, 2
        first, steps, started = original(self)[0], [], time.process_time()
        for _ in range(TIMED_STEPS):
            before = time.process_time()
            self.update_distances(self.get_new_idx())
            steps.append(time.process_time() - before)
        chosen = farthest_points(self.features, first, count)
        owed.append(min(steps) * (count - 2) - (time.process_time() - started))
        return chosen

    KCenterGreedy.select_coreset_idxs = select


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("set", type=Path)
    parser.add_argument("out")
    parser.add_argument("--whole", action="store_true")
    arguments = parser.parse_args()

    import torch
    from anomalib.data import Folder
    from anomalib.engine import Engine
    from anomalib.models import Patchcore

    torch.manual_seed(0)
    model, owed = Patchcore(), []
    if not arguments.whole:
        shorten_coreset(owed)
    good = Folder(
        "set", arguments.set / "train" / "good", num_workers=0, test_split_mode="none", val_split_mode="none"
    )
    used = time.process_time()
    with tempfile.TemporaryDirectory() as folder:
        Engine(default_root_dir=folder, limit_val_batches=0).fit(model, datamodule=good)
    fit_seconds = time.process_time() - used + sum(owed)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024

    model.eval()
    paths, scores, maps, times = sorted((arguments.set / "test").glob("*/*")), [], [], []
    for path in paths:
        used = time.process_time()
        pixels = torch.from_numpy(np.asarray(Image.open(path).convert("RGB"), np.float32) / 255)
        with torch.inference_mode():
            # The post-processor would clip the scores, which could only lower its AUC.
            found = model.model(model.pre_processor(pixels.permute(2, 0, 1)[None]))
        times.append(time.process_time() - used)
        scores.append(float(found.pred_score))
        maps.append(found.anomaly_map[0, 0].numpy())
    np.savez(
        arguments.out,
        paths=[str(path.relative_to(arguments.set)) for path in paths],
        scores=scores,
        maps=maps,
        peak_bytes=peak,
        predict_seconds=np.median(times),
        fit_seconds=fit_seconds,
    )


if __name__ == "__main__":
    main()
