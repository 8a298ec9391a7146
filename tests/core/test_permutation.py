from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from catalog.core.rng import permute

keys = st.integers(0, 2**64 - 1)


def test_it_is_a_bijection_at_every_small_size():
    for size in range(1, 300):
        assert sorted(permute(np.arange(size), size, size)) == list(range(size))


@given(st.integers(300, 50_000), keys)
def test_it_is_a_bijection_at_larger_sizes(size, key):
    assert (np.sort(permute(np.arange(size), size, key)) == np.arange(size)).all()


@given(st.integers(10**6, 2**62), keys)
def test_a_huge_range_needs_no_array(size, key):
    result = permute(np.arange(size - 500, size), size, key)
    assert len(set(result.tolist())) == 500
    assert 0 <= result.min() < size / 10 < size * 0.9 < result.max() < size


def test_all_orders_of_a_tiny_range_are_about_equally_likely():
    counts = Counter(tuple(permute(np.arange(3), 3, key)) for key in range(600))
    assert len(counts) == 6
    assert 65 < min(counts.values()) <= max(counts.values()) < 135


def test_neighbours_are_unrelated():
    order = permute(np.arange(100_000), 100_000, 5)
    assert np.corrcoef(order[:-1], order[1:])[0, 1] == pytest.approx(0, abs=0.01)
    assert np.corrcoef(order, np.arange(100_000))[0, 1] == pytest.approx(0, abs=0.01)
