"""The other libraries, each as a build that returns its search settings, from cheap to dear.

A setting is a function from (queries, k) to ids. The builds are the best that we found for patches:
their variance lies in a few dimensions, so product quantisers need a rotation or residuals.
"""

from functools import partial

import numpy as np

PROBES = (1, 2, 3, 4, 6, 8, 10, 12, 14, 17, 20, 24, 28, 34, 40, 48, 58, 70, 85, 100, 130, 170, 220)


def _cells(vectors, for_a_million):
    return round(for_a_million * (len(vectors) / 1e6) ** 0.5 * (1 if len(vectors) > 10**5 else 0.5))


def _scann(vectors, score):
    import scann

    builder = scann.scann_ops_pybind.builder(vectors, 1, "squared_l2").tree(
        _cells(vectors, 2000), 16, training_sample_size=100_000
    )
    return score(builder).set_n_training_threads(1).build()


def scann_float(vectors):
    index = _scann(vectors, lambda builder: builder.score_brute_force(quantize=False))

    def search(leaves, queries, k):
        return index.search_batched(queries, k, leaves_to_search=leaves)[0]

    return [[partial(search, leaves) for leaves in PROBES]]


def scann_hashed(vectors):
    rotation = np.linalg.qr(np.random.default_rng(0).standard_normal((vectors.shape[1],) * 2))[0].astype(
        np.float32
    )
    index = _scann(vectors @ rotation, lambda builder: builder.score_ah(1).reorder(100))

    def search(shortlist, leaves, queries, k):
        return index.search_batched(queries @ rotation, k, shortlist + 10 * k, leaves)[0]

    return [[partial(search, shortlist, leaves) for leaves in PROBES] for shortlist in (100, 400)]


def _faiss(vectors, recipe):
    import faiss

    index = faiss.index_factory(vectors.shape[1], recipe)
    index.train(vectors[:: max(len(vectors) // 160_000, 1)])
    index.add(vectors)

    def search(parameters, queries, k):
        faiss.ParameterSpace().set_index_parameters(index, parameters)
        return index.search(queries, k)[1]

    return search


def faiss_cells(codes, vectors):
    search = _faiss(vectors, f"IVF{_cells(vectors, 4096)},{codes}")
    return [[partial(search, f"nprobe={probes}") for probes in PROBES]]


def faiss_refined(codes, vectors):
    search = _faiss(vectors, f"IVF{_cells(vectors, 2048)},{codes.format(vectors.shape[1])},RFlat")
    return [
        [partial(search, f"nprobe={probes},k_factor_rf={factor}") for probes in PROBES] for factor in (10, 40)
    ]


def faiss_graph(vectors):
    search = _faiss(vectors, "HNSW24")
    return [[partial(search, f"efSearch={2 * width}") for width in PROBES]]


def svs_graph(vectors):
    import svs

    recipe = svs.VamanaBuildParameters(graph_max_degree=32, window_size=64)
    index = svs.Vamana.build(recipe, vectors, svs.DistanceType.L2, num_threads=1)

    def search(width, queries, k):
        index.search_window_size = max(width, k)
        return index.search(queries, k)[0]

    return [[partial(search, width) for width in PROBES]]


def nn_descent(vectors):
    import pynndescent

    index = pynndescent.NNDescent(vectors, n_neighbors=30, random_state=0, n_jobs=1)
    index.prepare()

    def search(width, epsilon, queries, k):
        return index.query(queries, max(k, width), epsilon)[0][:, :k]

    epsilons = (0, 0.03, 0.06, 0.09, 0.12, 0.15, 0.18, 0.21, 0.25, 0.3, 0.36)
    return [[partial(search, width, epsilon) for epsilon in epsilons] for width in (1, 10, 30)]


PEERS = {
    "ScaNN, float": scann_float,
    "ScaNN, hashed": scann_hashed,
    "faiss IVF-Flat": partial(faiss_cells, "Flat"),
    "faiss IVF-SQ8": partial(faiss_cells, "SQ8"),
    "faiss IVF-PQ fast scan": partial(faiss_refined, "PQ{}x4fsr"),
    "faiss IVF-RaBitQ fast scan": partial(faiss_refined, "RaBitQfs"),
    "faiss HNSW": faiss_graph,
    "Intel SVS": svs_graph,
    "pynndescent": nn_descent,
}
