"""Array operations for a batch that, unlike NumPy's own, keep the GIL.

A worker that releases the GIL may wait 5 ms to get it back. NumPy's arithmetic and its indexing of
one-dimensional arrays release it only above `SMALL` values, but its sorting and searching, `zeros`,
`arange`, and indexing with several axes always do.
"""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import groupby, repeat

import numpy as np
from numpy.typing import ArrayLike

from catalog.permutation import Indices

SMALL = 500

_COUNTING = np.arange(SMALL)


def arange(count: int, start: int = 0) -> Indices:
    """`count` consecutive numbers from `start`."""
    return _COUNTING[:count] + start if count <= SMALL else np.arange(start, start + count)


def table_of(rows: Sequence[ArrayLike], count: int) -> Indices:
    """An int64 `[len(rows), count]` table. A row may be one number for all columns."""
    table = np.empty((len(rows), count), np.int64)
    for number, row in enumerate(rows):
        table[number] = row
    return table


def find_bins(starts: Indices, values: Indices) -> Indices:
    """For each value, the position of the last of the sorted `starts` that is not above it."""
    if len(values) > SMALL:
        return starts.searchsorted(values, side="right") - 1
    if len(starts) == 1:
        return values * 0
    return np.array([*map(bisect_right, repeat(starts.data), values.tolist())], np.int64) - 1


def group_equal(values: Indices) -> Iterator[tuple[int, Indices]]:
    """Each distinct value, in rising order, with the positions that hold it."""
    if len(values) > SMALL:
        order = values.argsort(kind="stable")
        for positions in np.split(order, np.flatnonzero(np.diff(values[order])) + 1):
            yield int(values[positions[0]]), positions
        return
    listed = values.tolist()
    if len(set(listed)) == 1:
        yield listed[0], arange(len(listed))
        return
    by_value = sorted(range(len(listed)), key=listed.__getitem__)
    for value, members in groupby(by_value, listed.__getitem__):
        yield value, np.array([*members])
