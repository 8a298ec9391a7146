"""Several views, one after another."""

from collections.abc import Sequence

import numpy as np

from catalog.columnar import Bins, group_equal
from catalog.permutation import Indices
from catalog.records.view import Places, View


class ConcatView:
    def __init__(self, members: Sequence[View]) -> None:
        self.members = members
        self.shards = [shard for member in members for shard in member.shards]
        self._starts = np.cumsum([0, *map(len, members)])
        self._bins = Bins([self._starts[:-1]])
        self._first_shards = np.cumsum([0, *(len(member.shards) for member in members)])

    def __len__(self) -> int:
        return int(self._starts[-1])

    def locate(self, positions: Indices) -> Places:
        places = np.empty((len(positions), 3), np.int64)
        shards, rows, captions = places.T
        members, positions = self._bins.find(positions)
        for member, slots in group_equal(members):
            own = self.members[member].locate(positions[slots])
            shards[slots] = own[:, 0] + self._first_shards[member]
            rows[slots], captions[slots] = own[:, 1], own[:, 2]
        return places

    def describe(self) -> object:
        return {"concat": [member.describe() for member in self.members]}
