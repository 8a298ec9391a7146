import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from catalog.columnar import arange, find_bins, group_equal

counts = st.sampled_from([0, 1, 7, 500, 501, 900])


@given(counts, st.lists(st.integers(0, 9), max_size=5))
def test_bins_are_numpys_on_both_sides_of_the_threshold(count, lengths):
    starts, values = np.cumsum([0, *lengths]), np.random.default_rng(count).integers(50, size=count)
    assert find_bins(starts, values).tolist() == (np.digitize(values, starts) - 1).tolist()
    assert arange(count, 3).tolist() == [*range(3, 3 + count)]


@given(counts, st.integers(1, 5))
def test_equal_values_are_grouped_in_order(count, kinds):
    values = np.random.default_rng(count).integers(kinds, size=count)
    expected = [(v, np.flatnonzero(values == v).tolist()) for v in np.unique(values).tolist()]
    assert [(value, slots.tolist()) for value, slots in group_equal(values)] == expected
