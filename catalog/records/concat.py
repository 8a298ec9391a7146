"""Several views, one after another."""

from collections.abc import Sequence

import numpy as np

from catalog.columnar import find_bins, group_equal
from catalog.permutation import Indices
from catalog.records.view import Places, View


class ConcatView:
    def __init__(self, members: Sequence[View]) -> None:
        self.members = members
        self.shards = [shard for member in members for shard in member.shards]
        self._starts = np.cumsum([0, *map(len, members)])
        self._first_shards = np.cumsum([0, *(len(member.shards) for member in members)])

    def __len__(self) -> int:
        return int(self._starts[-1])

    def locate(self, positions: Indices) -> Places:
        places = np.empty((len(positions), 3), np.int64)
        shards, rows, captions = places.T
        for member, slots in group_equal(find_bins(self._starts, positions)):
            own = self.members[member].locate(positions[slots] - self._starts[member])
            shards[slots] = own[:, 0] + self._first_shards[member]
            rows[slots], captions[slots] = own[:, 1], own[:, 2]
        return places

    def describe(self) -> object:
        return {"concat": [member.describe() for member in self.members]}
