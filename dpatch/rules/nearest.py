"""The Jensen-Shannon divergence between histograms (Deselaers et al., section 3.2)."""

import numpy as np
from scipy.sparse import csr_array

from dpatch.kernels.jit import compiled, plain


def jensen_shannon(tests: csr_array, references: csr_array) -> np.ndarray:
    """(tests, references): Σ h log(2h / (h + h')) + h' log(2h' / (h + h')).

    A bin that only one of the two uses adds its mass times log 2, so only shared bins need a logarithm.
    """
    by_bin = references.tocsc()
    parts = [(plain(m.indptr, np.int64), plain(m.indices, np.int32), plain(m.data)) for m in (tests, by_bin)]
    masses = [matrix.astype(np.float64).sum(axis=1) for matrix in (tests, references)]
    return np.maximum(np.log(2) * np.add.outer(*masses) + _shared(*parts, references.shape[0]), 0)


@compiled
def _shared(tests: tuple[np.ndarray, ...], by_bin: tuple[np.ndarray, ...], references: int) -> np.ndarray:
    (starts, bins, values), (bin_starts, rows, others) = tests, by_bin
    sums = np.zeros((len(starts) - 1, references))
    terms = others * np.log(others.astype(np.float64))
    for i in range(len(sums)):
        for a in range(starts[i], starts[i + 1]):
            h = np.float64(values[a])
            own = h * np.log(h)
            for b in range(bin_starts[bins[a]], bin_starts[bins[a] + 1]):
                both = h + others[b]
                sums[i, rows[b]] += own + terms[b] - both * np.log(both)
    return sums
