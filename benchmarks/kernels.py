"""On one core: the scan against NumPy's matrix product, and LBG against faiss's k-means.

python benchmarks/kernels.py DATA
"""

import sys
import tempfile

import numpy as np
from common import machine, on_one_core, real_patches, timed

from dpatch.ann.codebook import learn_codebook
from dpatch.ann.vectors import ArrayVectors, Frame
from dpatch.kernels.blocks import numbered, pack
from dpatch.kernels.centres import nearest
from dpatch.kernels.scan import scan
from dpatch.kernels.scores import Queries
from dpatch.runtime.journal import Journal
from dpatch.runtime.runner import ThreadRunner
from dpatch.store.files import Store
from dpatch.store.segments import Segment

CLUSTERS = 4096


def product_speed(queries, vectors):
    """The better of writing the whole product, and writing it a cache-sized piece at a time."""

    def in_pieces(rows):
        out = np.empty((rows, len(vectors)), np.float32)
        for start in range(0, len(queries), rows):
            np.matmul(queries[start : start + rows], vectors.T, out=out)

    return min(timed(in_pieces, rows, repeat=3)[1] for rows in (100, 500, len(queries)))


def lbg(vectors, folder, key):
    store, part = Store.at(folder), ArrayVectors(vectors, numbered(len(vectors)), Frame([0.0] * 40))
    codebook = learn_codebook(
        Journal(store, ThreadRunner()),
        "learn-codebook",
        key,
        [part],
        (min(CLUSTERS, len(vectors) // 10), 40),
        0,
    )
    return Segment(store, codebook)["centres"]


def k_means(vectors):
    import faiss

    means = faiss.Kmeans(vectors.shape[1], CLUSTERS)
    means.train(vectors)
    return means.centroids


def main():
    on_one_core()
    print(machine())
    vectors, _, queries = real_patches(sys.argv[1], queries=20_000)
    for count in (512, 4096):
        some = np.ascontiguousarray(vectors[:: len(vectors) // count][:count])
        floats = timed(scan, pack(some), Queries.of(queries), 1, repeat=5)[1]
        hubs, theirs = timed(nearest, queries, some, repeat=5)[1], product_speed(queries, some)
        flops = 2 * queries.size * count / 1e9
        print(
            f"20,000 × 40 × {count}: NumPy {flops / theirs:.0f} GFLOP/s; the scan in floats {flops / floats:.0f}, "
            f"{theirs / floats:.0%} of that; with hubs and bytes {theirs / hubs:.1f} times as fast as NumPy"
        )
    with tempfile.TemporaryDirectory() as folder:
        lbg(vectors[:1000], folder, "compile")
        for name, (centres, seconds) in (
            ("LBG", timed(lbg, vectors, folder, "all")),
            ("faiss", timed(k_means, vectors)),
        ):
            print(
                f"{name}: {seconds:.1f} s, distortion {nearest(vectors, centres)[1].mean(dtype=float):.5f}",
                flush=True,
            )


if __name__ == "__main__":
    main()
