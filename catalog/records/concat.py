"""Several views, one after another."""

from collections.abc import Sequence

import numpy as np

from catalog.permutation import Indices
from catalog.records.view import Places, View, group_by_part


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
        for member, slots, offsets in group_by_part(self._starts, positions):
            places[slots] = self.members[member].locate(offsets)
            places[slots, 0] += self._first_shards[member]
        return places

    def describe(self) -> object:
        return {"concat": [member.describe() for member in self.members]}
