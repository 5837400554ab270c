"""A score as a sum over patches."""

import numpy as np


def sample_sums(shares: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """(samples, classes), from `shares` (n, classes) of which the samples own `counts` consecutive rows each."""
    sums = np.zeros((len(counts), shares.shape[1]))
    sums[counts > 0] = np.add.reduceat(shares, (np.cumsum(counts) - counts)[counts > 0], dtype=np.float64)
    return sums


def vote_shares(posteriors: np.ndarray, labels: np.ndarray, counts: np.ndarray, classes: int) -> np.ndarray:
    """(n, classes): each patch's term p(k|xₙ) / N of the sum rule, from `posteriors` and `labels` (n, m)."""
    shares, terms = np.zeros((len(labels), classes)), posteriors / counts.repeat(counts)[:, None]
    np.add.at(shares, (np.arange(len(labels))[:, None], np.maximum(labels, 0)), terms)
    return shares


def mass_rates(weights: np.ndarray, histogram: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """(squares, clusters, classes): a bin's term λₖc h_c, for each unit of its mass `totals` (squares, clusters)."""
    rates = weights * (histogram / np.where(totals > 0, totals, np.inf).ravel().astype(np.float64))[:, None]
    return rates.reshape(*totals.shape, -1)


def bin_shares(masses: np.ndarray, squares: np.ndarray, rates: np.ndarray) -> np.ndarray:
    """(n, classes): what patches with these `masses` (n, clusters) earn in their `squares` (n, grids)."""
    shares = np.zeros((len(masses), rates.shape[2]))
    for square in np.unique(squares):
        rows = (squares == square).any(axis=1)
        shares[rows] += masses[rows] @ rates[square]
    return shares
