"""Finds equal values among millions of hashes."""

import numpy as np

from catalog.permutation import Indices


def earliest_equal(keys: Indices) -> Indices:
    """For each key, the position at which it first occurs."""
    order = keys.argsort(kind="stable")
    earliest = keys[order]
    earliest[order] = order[earliest.searchsorted(earliest)]  # In place, to spare memory.
    return earliest


def distinct(keys: Indices) -> tuple[Indices, Indices]:
    """Where each key first occurs, in rising order; and for every key, which of those it is."""
    earliest = earliest_equal(keys)
    is_first = earliest == np.arange(len(keys))
    return np.flatnonzero(is_first), (is_first.cumsum() - 1)[earliest]
