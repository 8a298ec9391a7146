import numpy as np
import pytest

from catalog.core.rng import KeyedRng, scramble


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
