"""The index among equal vectors: its time to build, and its recall for queries that are distinct.

python benchmarks/equal_rows.py DATA
"""

import sys
import tempfile

import numpy as np
from common import machine, markdown, real_patches, timed

from dpatch import PatchIndex

if __name__ == "__main__":
    print(machine())
    vectors, groups, queries = real_patches(sys.argv[1], 400_000, 5000)
    chance, rows = np.random.default_rng(0).random((len(vectors), 1)), []
    cases = {
        f"{share:.0%} equal": (np.where(chance < share, vectors[0], vectors), groups)
        for share in (0, 0.5, 0.9)
    }
    cases["every image twice"] = np.r_[vectors, vectors], np.r_[groups, groups + len(groups)]
    with tempfile.TemporaryDirectory() as folder:
        PatchIndex.build(vectors[::5], f"{folder}/first")  # loads the kernels
        for number, (name, (some, images)) in enumerate(cases.items()):
            index, seconds = timed(PatchIndex.build, some, f"{folder}/{number}", groups=images)
            exact = PatchIndex.build(some, f"{folder}/exact{number}", index="exact").search(queries)[0]
            recall = np.mean(index.search(queries)[0] <= exact * (1 + 1e-5))
            rows.append((name, f"{seconds:.2f}", f"{recall:.3f}", index.info()["recall"]))
    print(markdown(("Rows", "Build, s", "Recall", "As stated"), rows))
