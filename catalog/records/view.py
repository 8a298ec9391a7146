"""What every view of a dataset offers."""

from collections.abc import Iterator, Sequence
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from catalog.permutation import Indices
from catalog.storage.shard import Shard

#: `[N, 3]`: for each record its shard (in `View.shards`), row, and caption or ALL_CAPTIONS.
Places = NDArray[np.int64]


class View(Protocol):
    @property
    def shards(self) -> Sequence[Shard]: ...

    def __len__(self) -> int: ...

    def locate(self, positions: Indices) -> Places:
        """Where the records at `positions` are stored. Each must be in range."""

    def describe(self) -> object:
        """Plain data that differs between views of different records.

        Saved loader states hold its hash, so its form must never change.
        """


def group_equal(values: Indices) -> Iterator[tuple[int, Indices]]:
    """Each distinct value, with the slots that hold it."""
    order = values.argsort(kind="stable")
    ordered = values[order]
    cuts = (np.flatnonzero(ordered[1:] != ordered[:-1]) + 1).tolist()
    for start, stop in zip([0, *cuts], [*cuts, len(values)], strict=True):
        if start < stop:
            yield int(ordered[start]), order[start:stop]
