from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from catalog.core.rng import KeyedRng, permute, scramble

keys = st.integers(0, 2**64 - 1)


def test_scramble_is_splitmix64():
    # The first outputs of the reference generator for the seed 1234567.
    states = np.uint64(1234567) + np.arange(1, 4, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    expected = [6457827717110365317, 3203168211198807973, 9817491932198370423]
    assert scramble(states).tolist() == expected


def test_a_records_draws_do_not_depend_on_its_batch():
    whole = KeyedRng.of_records(3, 1, np.arange(50)).fork("crop").uniform(4)
    alone = KeyedRng.of_records(3, 1, [17]).fork("crop").uniform(4)
    assert (whole[17] == alone[0]).all()


def test_seed_and_epoch_are_not_interchangeable():
    keys = [KeyedRng.of_records(s, e, np.arange(100)).keys for s in range(6) for e in range(6)]
    assert len(np.unique(keys)) == 3600


def test_draws_are_uniform_and_forks_independent():
    rng = KeyedRng.of_records(0, 0, np.arange(100_000))
    draws = np.hstack([rng.uniform(2), rng.fork("a").uniform(), rng.fork("b").uniform()])
    assert np.histogram(draws, 10, (0, 1))[0] / draws.size == pytest.approx([0.1] * 10, abs=0.002)
    assert np.corrcoef(draws.T) == pytest.approx(np.eye(4), abs=0.015)
    assert np.bincount(rng.integers(3)[:, 0]) / 100_000 == pytest.approx([1 / 3] * 3, abs=0.01)


def test_permute_is_a_bijection_at_every_small_size():
    for size in range(1, 300):
        assert sorted(permute(np.arange(size), size, size)) == list(range(size))


@given(st.integers(300, 50_000), keys)
def test_permute_is_a_bijection_at_larger_sizes(size, key):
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
