"""Replacements for NumPy operations that would release the GIL even on a batch-sized array.

A worker that releases the GIL may wait 5 ms to get it back. NumPy's arithmetic and its indexing of
one-dimensional arrays release it only above `SMALL` values, but its sorting and searching, `zeros`,
`arange`, and indexing with several axes always do.
"""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import groupby
from operator import getitem
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from catalog.core import native
from catalog.core.rng import Indices

SMALL = 500

_COUNTING = np.arange(SMALL)


def arange(count: int, start: int = 0) -> Indices:
    """`np.arange(start, start + count)`, without releasing the GIL for a small `count`."""
    return _COUNTING[:count] + start if count <= SMALL else np.arange(start, start + count)


def table_of(rows: Sequence[ArrayLike], count: int) -> Indices:
    """Stack `rows` into an int64 `[len(rows), count]` array. A scalar fills its whole row."""
    table = np.empty((len(rows), count), np.int64)
    for number, row in enumerate(rows):
        table[number] = row
    return table


class Bins:
    """`searchsorted` over several arrays at once, each of which lists where its bins start.

    The arrays must be sorted, contiguous, and of type int32 or int64.
    """

    def __init__(self, arrays: Sequence[NDArray[Any]]) -> None:
        self._arrays = arrays
        self._layout = np.array([(a.ctypes.data, len(a), a.itemsize) for a in arrays], np.int64).T

    def __reduce__(self) -> tuple[Any, ...]:
        return Bins, (self._arrays,)  # `_layout` holds addresses, valid only in this process.

    def find(self, values: Indices, arrays: Indices | int = 0) -> tuple[Indices, Indices]:
        """Return each value's bin, and its offset from that bin's start.

        `arrays` says which array to search: one number for all values, or one for each.
        """
        if native.kernel:
            table = table_of([*(row[arrays] for row in self._layout), values], len(values))
            native.kernel.search(table)
            return table[0], table[3]
        if isinstance(arrays, int):
            bins = self._arrays[arrays].searchsorted(values, side="right") - 1
            return bins, values - self._arrays[arrays][bins]
        # Most arrays are searched for only one value, and there bisect is far quicker than NumPy.
        starts = [self._arrays[number].data for number in arrays.tolist()]
        bins = np.array([*map(bisect_right, starts, values.tolist())], np.int64) - 1
        return bins, values - np.array([*map(getitem, starts, bins.tolist())], np.int64)


def group_equal(values: Indices) -> Iterator[tuple[int, Indices]]:
    """Yield each distinct value, in ascending order, with the positions at which it occurs."""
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
