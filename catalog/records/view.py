"""What every view of a dataset offers."""

from collections.abc import Sequence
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
