"""Many neighbours on one core, beside each peer at a recall of 0.95: among the clusters and the patches of search.py.

python benchmarks/large_k.py DATA
"""

import sys
import tempfile

import numpy as np
from common import clusters, machine, markdown, on_one_core, real_patches, timed
from peers import PEERS

from dpatch import PatchIndex

TASKS = ((100, 2000), (300, 1000), (1000, 300), (30_000, 20), (30_000, 1))  # k, and the queries
CHECKED = 100


def fastest(settings, queries, k, truth):
    """Milliseconds for a query, with the first setting that is good enough."""
    for search in settings:
        if np.mean(list(map(np.isin, truth, search(queries[:CHECKED], k)))) >= 0.95:
            return f"{1000 * timed(search, queries, k, repeat=5)[1] / len(queries):.3f}"
    return "too low a recall"


def table(name, vectors, groups, queries):
    queries, norms = np.random.default_rng(0).permutation(queries), (vectors**2).sum(axis=1)

    def sorting(asked, k):
        return np.argsort(norms - 2 * asked @ vectors.T, axis=1)[:, :k]

    with tempfile.TemporaryDirectory() as folder:
        index, rows = PatchIndex.build(vectors, folder, groups=groups), []
        entries = {peer: PEERS[peer](vectors)[0] for peer in ("ScaNN, float", "faiss IVF-Flat")}
        entries = {"dpatch": [lambda asked, k: index.search(asked, k)[1]], **entries}
        for k, count in TASKS:
            truth, seconds = timed(sorting, queries[: min(count, CHECKED)], k, repeat=2)
            times = [fastest(settings, queries[:count], k, truth) for settings in entries.values()]
            rows.append((f"{k:,}", f"{count:,}", *times, f"{1000 * seconds / len(truth):.1f}"))
    return markdown((f"{name}: k", "Queries", *entries, "NumPy, sorting all"), rows)


if __name__ == "__main__":
    on_one_core()
    print(machine())
    print(table("Clusters", *clusters(384)), flush=True)
    print(table("Patches", *real_patches(sys.argv[1])))
