import pickle
from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from catalog.core import native
from catalog.core.columnar import Bins, arange, group_equal

counts = st.sampled_from([0, 1, 7, 500, 501, 900])


@pytest.mark.parametrize("kernel", dict.fromkeys([None, native.kernel]), ids=bool)
@given(counts, st.lists(st.lists(st.integers(0, 9), max_size=9), min_size=1, max_size=3))
def test_bins_are_numpys(kernel, count, lengths):
    arrays = [np.cumsum([0, *own], dtype=("i4", "i8")[n % 2]) for n, own in enumerate(lengths)]
    values, chosen = np.random.default_rng(count).integers([50, len(arrays)], size=(count, 2)).T
    with mock.patch.object(native, "kernel", kernel):
        for numbers in (0, chosen):
            found = pickle.loads(pickle.dumps(Bins(arrays))).find(values, numbers)
            for value, number, bin_, rest in np.broadcast(values, numbers, *found):
                assert bin_ == np.digitize(value, arrays[number]) - 1
                assert arrays[number][bin_] + rest == value


@given(counts)
def test_arange_counts_on_both_sides_of_the_threshold(count):
    assert arange(count, 3).tolist() == [*range(3, 3 + count)]


@given(counts, st.integers(1, 5))
def test_equal_values_are_grouped_in_order(count, kinds):
    values = np.random.default_rng(count).integers(kinds, size=count)
    expected = [(v, np.flatnonzero(values == v).tolist()) for v in np.unique(values).tolist()]
    assert [(value, slots.tolist()) for value, slots in group_equal(values)] == expected
