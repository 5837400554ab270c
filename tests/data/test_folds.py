import numpy as np
import pytest

from dpatch.data.folds import deal, inner_folds
from dpatch.data.groups import Groups


def drawn(seed):
    """Labels, and units that may hold several classes."""
    rng = np.random.default_rng(seed)
    sizes = rng.integers(1, rng.choice([4, 40, 800]), rng.integers(2, 12))
    labels = np.repeat(np.arange(len(sizes)), sizes)
    units = np.cumsum(rng.random(len(labels)) < rng.choice([0.3, 1]))
    return labels, units - units[0]


@pytest.mark.parametrize("seed", range(20))
def test_no_fold_parts_a_unit_or_takes_a_whole_class(seed):
    labels, units = drawn(seed)
    folds = inner_folds(labels, units, 5, seed)
    assert len(set(zip(units, folds, strict=True))) == units.max() + 1
    for fold in range(folds.max() + 1):
        assert (folds == fold).any() and set(labels[folds != fold]) == set(labels)


def test_folds_are_stratified_and_depend_on_the_seed():
    labels, units = np.repeat([0, 1], [150, 30]), np.arange(180) // 3
    first, second = (deal(labels, units, 5, seed) for seed in (0, 1))
    assert np.bincount(first[labels == 1]).tolist() == [6] * 5 and np.bincount(first).tolist() == [36] * 5
    assert not np.array_equal(first, second)


@pytest.mark.parametrize("seed", range(10))
def test_groups_are_the_chains_of_equal_names_and_equal_pixels(seed):
    rng = np.random.default_rng(seed)
    names, digests = rng.choice(["", "", *"abcdefgh"], 14), rng.integers(0, 30, 14)
    linked = (names[:, None] == names) & (names != "") | (digests[:, None] == digests)
    numbers = Groups.of(names.tolist(), digests).numbers
    assert np.array_equal(numbers[:, None] == numbers, np.linalg.matrix_power(linked, 14))


def test_one_name_for_all_images_names_nothing():
    assert Groups.of(["a"] * 3, np.array([5, 6, 5])).numbers.tolist() == [0, 1, 0]
