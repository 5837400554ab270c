"""Build and search on one core, beside faiss, ScaNN, SVS and pynndescent (the extra `benchmarks`).

python benchmarks/search.py DATA [--cases NAME ...] [--indexes scan nndescent] [--peers NAME ...]
"""

import argparse
import tempfile
from functools import partial
from typing import NamedTuple

import matplotlib.figure
import numpy as np
from common import DOCS, clusters, machine, markdown, on_one_core, real_patches, real_tokens, timed
from peers import PEERS

from dpatch import PatchIndex
from dpatch.ann.index import Index, Request
from dpatch.kernels.blocks import GROUP, numbered, pack
from dpatch.kernels.scan import scan
from dpatch.kernels.scores import Queries
from dpatch.model.vector_index import VectorIndex
from dpatch.runtime.runner import ThreadRunner
from dpatch.store.files import Store
from dpatch.store.manifest import read_manifest

RECALL = 0.95
ROUNDS = 3
CHECKED = 4000  # queries whose true neighbours are computed
ONE_IMAGE = 1000  # patches
CASES = {
    "plain": real_patches,
    "whitened": partial(real_patches, whiten=True),
    "wide": partial(real_patches, size=15, dimensions=128),
    "tokens": real_tokens,
    "clusters": lambda data: clusters(384),
    "wide-clusters": lambda data: clusters(768),
}


class Task:
    def __init__(self, vectors, groups, queries):
        self.vectors, self.groups, self.queries = vectors, groups, queries
        self.rows = np.arange(0, len(queries), len(queries) // CHECKED)
        self.truth = scan(pack(vectors), Queries.of(queries[self.rows]), 10).distances

    def recall(self, ids):
        """Of the answers to the checked queries. A tie with a true neighbour is a hit."""
        ids = np.asarray(ids, np.int64)
        distances = ((self.vectors[ids % len(self.vectors)] - self.queries[self.rows, None]) ** 2).sum(axis=2)
        return float(((ids >= 0) & (distances <= self.truth[:, [ids.shape[1] - 1]] * (1 + 1e-4))).mean())

    def sweep(self, settings, k):
        """(recall, queries per second, setting) on the checked queries, until the recall is well passed."""
        points = []
        for search in settings:
            search(self.queries[:10], k)
            ids, seconds = timed(search, self.queries[self.rows], k)
            points.append((self.recall(ids), len(ids) / seconds, search))
            if points[-1][0] >= RECALL + 0.01 * (k == 1) or seconds > 2:
                break
        return points

    def measure(self, entries):
        """A row for each. They take turns, and each keeps its best round, so a slow spell of the machine hits all."""
        images, cells = np.split(self.queries[: 20 * ONE_IMAGE], 20), {}
        for _ in range(ROUNDS):
            for entry in entries:
                for k, search in entry.searches.items():
                    if callable(search):
                        ids, seconds = timed(search, self.queries, k)
                        cells.setdefault((entry.name, k), []).append(
                            (len(ids) / seconds, self.recall(ids[self.rows]))
                        )
                if callable(search := entry.searches[1]):
                    seconds = sum(timed(search, own, 1)[1] for own in images)
                    cells.setdefault((entry.name, "image"), []).append(20 * ONE_IMAGE / seconds)
        return [
            [
                entry.name,
                f"{entry.build:.1f}",
                *(
                    "{:,.0f} at {:.3f}".format(*max(cells[entry.name, k])) if callable(search) else search
                    for k, search in entry.searches.items()
                ),
                f"{max(cells[entry.name, 'image']):,.0f}" if (entry.name, "image") in cells else "",
            ]
            for entry in entries
        ]


class Entry(NamedTuple):
    name: str
    build: float  # seconds
    searches: dict  # by k: the best setting, or why there is none
    curve: list  # of (recall, queries per second)


def with_effort(stored, factor):
    """The stored index with its router's effort scaled, to trace a curve."""
    tiers = [
        tier.but(tuning=tier.tuning.but(efforts={"1": tier.tuning.efforts["1"] * factor}))
        for tier in stored.manifest.tiers
    ]
    index = Index(stored.store, tiers)
    return lambda queries, k: index.search(Queries.of(stored.manifest.frame.queries(queries)), Request(k)).ids


def built(build):
    """A short build is repeated, since the first to touch fresh memory pays for that on a virtual machine."""
    index, seconds = timed(build)
    if seconds < 12:
        index, again = timed(build)
        seconds = min(seconds, again)
    return index, seconds


def ours(task, kind, folder):
    options = {"groups": task.groups, "index": kind, "recall": RECALL, "overwrite": True}
    index, seconds = built(partial(PatchIndex.build, task.vectors, folder, **options))
    print(kind, index.info(), flush=True)

    def search(queries, k):
        return index.search(queries, k)[1]

    stored, curve = VectorIndex.of(Store.at(folder), read_manifest(Store.at(folder))), []
    for factor in (0.2, 0.35, 0.6, 1, 1.6, 2.5):
        ids, taken = timed(with_effort(stored, factor), task.queries, 1, repeat=2)
        curve.append((task.recall(ids[task.rows]), len(ids) / taken))
    return Entry(f"dpatch `{kind}`", seconds, {1: search, 10: search}, curve)


def theirs(task, name):
    if "nndescent" in name:
        PEERS[name](task.vectors[::40].copy())[0][0](task.queries[:10], 1)  # compiles
    families, seconds = built(partial(PEERS[name], task.vectors))
    searches = {}
    for k in (1, 10):
        points = [point for settings in families for point in task.sweep(settings, k)]
        best = max(
            (point for point in points if point[0] >= RECALL), key=lambda point: point[1], default=None
        )
        searches[k] = best[2] if best else f"reaches only {max(point[0] for point in points):.3f}"
        if k == 1:
            curve = sorted(p[:2] for p in points if not any(o[0] > p[0] and o[1] > p[1] for o in points))
    return Entry(name, seconds, searches, curve)


def plot(curves):
    figure = matplotlib.figure.Figure(figsize=(8, 4.2), layout="constrained")
    axes = figure.subplots()
    colours = (
        "#D55E00",
        "#E69F00",
        "#0072B2",
        "#56B4E9",
        "#009E73",
        "#000000",
        "#999999",
        "#CC79A7",
        "#882255",
        "#44AA99",
        "#999933",
        "#332288",
    )
    for (name, curve), colour, marker in zip(curves.items(), colours, "os^vDPX<>*hp", strict=False):
        axes.plot(*zip(*curve, strict=True), marker=marker, color=colour, label=name.replace("`", ""))
    axes.axvline(RECALL, color="grey", linestyle=":")
    axes.set(
        xlabel="Recall of the nearest neighbour",
        ylabel="Queries per second, one core",
        yscale="log",
        xlim=(0.8, 1),
    )
    axes.yaxis.set_major_formatter("{x:,.0f}")
    axes.grid(which="both", alpha=0.2)
    figure.legend(loc="outside right center")
    figure.savefig(DOCS / "pictures/recall-speed.png", dpi=110)


def tangent_rows(data, folder):
    """No peer has this distance. The index is tuned under it, as a model's is."""
    from dpatch.ann.build import Space, build_tier
    from dpatch.ann.vectors import ArrayVectors, Frame
    from dpatch.runtime.job import Job
    from dpatch.settings import Settings

    vectors, groups, queries = real_patches(data, queries=24_000, tangents=True)
    tags, store = numbered(len(vectors)), Store.at(folder)
    tags[:, GROUP] = groups
    tuning, queries = Queries.of(queries[::20]), Queries.of(np.delete(queries, np.s_[::20], axis=0))

    # The one direction that lies among the tangents of all queries.
    flat = tuning.rows[:, 1:].reshape(-1, 40).astype(np.float64)
    brightness = tuple(np.linalg.eigh(flat.T @ flat)[1][:, -1].tolist())

    class Part(ArrayVectors):
        def thinned(self, share, seed):
            return Part(*vars(super().thinned(share, seed)).values())

        def queries(self):
            return tuning

    truth, seconds = timed(scan, pack(vectors), queries.take(slice(0, None, 10)), 1)
    rows, job = [("`exact`", f"{len(truth.slots) / seconds:,.0f}", "1")], Job(ThreadRunner()).within(store)
    for kind in ("scan", "nndescent"):
        tier = build_tier(
            job,
            "tangent",
            [Part(vectors, tags, Frame([0.0] * 40))],
            Space(40, 7, ignored=brightness),
            Settings(index=kind, distance="tangent"),
        )
        found, seconds = timed(partial(Index(store, [tier]).search, queries, Request(1)), repeat=2)
        recall = ((found.ids[::10] == truth.slots) | (found.distances[::10] <= truth.distances)).mean()
        rows.append((f"`{kind}`", f"{len(found.ids) / seconds:,.0f}", f"{recall:.3f}"))
        print(kind, tier.tuning, flush=True)
    return markdown(("Tangent distance", "Queries/s", "Recall"), rows)


def main():
    on_one_core()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--cases", nargs="+", default=[*CASES, "tangent"], choices=[*CASES, "tangent"])
    parser.add_argument("--indexes", nargs="+", default=["scan", "nndescent"], choices=["scan", "nndescent"])
    parser.add_argument("--peers", nargs="*", default=list(PEERS), choices=list(PEERS))
    arguments = parser.parse_args()
    print(machine())
    with tempfile.TemporaryDirectory() as folder:
        few = np.random.default_rng(0).random((50_000, 8), np.float32)
        PatchIndex.build(few, f"{folder}/compile").search(few[:10])
        for case in arguments.cases:
            if case == "tangent":
                print(tangent_rows(arguments.data, f"{folder}/tangent"))
                continue
            task = Task(*CASES[case](arguments.data))
            entries = [ours(task, kind, f"{folder}/{case}-{kind}") for kind in arguments.indexes]
            entries += [theirs(task, name) for name in arguments.peers]
            head = (case, "Build, s", "Queries/s at recall, k = 1", "k = 10", "One image at a time")
            print(markdown(head, task.measure(entries)), flush=True)
            if case == "plain" and len(arguments.peers) == len(PEERS):
                plot({entry.name: entry.curve for entry in entries})


if __name__ == "__main__":
    main()
