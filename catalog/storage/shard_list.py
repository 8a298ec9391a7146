"""A dataset's shards, with look-ups that take a whole batch however many shards it spans."""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from typing import Any, NamedTuple

import numpy as np

from catalog.columnar import group_equal
from catalog.permutation import Indices
from catalog.storage.row_batch import RowBatch, ShardGroup, layout_of
from catalog.storage.shard import Shard


class _Grouping(NamedTuple):
    groups: list[ShardGroup]
    group_numbers: Indices  #: For each shard.
    shard_numbers: Indices  #: For each shard, its position in its group.


class ShardList(tuple[Shard, ...]):
    def __init__(self, shards: Iterable[Shard]) -> None:
        sizes = {shard.pixel_size for shard in self if shard.columns}
        #: The size of the images, if all are ready pixels of one size.
        self.pixel_size = sizes.pop() if len(sizes) == 1 else None
        self.stores_sizes = any(shard.size_columns for shard in self)
        self._keys: Indices | None = None
        self._grouping: _Grouping | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return ShardList, (tuple(self),)  # Addresses hold only in this process.

    def first_image_keys(self) -> Indices:
        if self._keys is None:
            self._keys = np.array([shard.first_image_key for shard in self], np.int64)
        return self._keys

    def read(self, places: Indices) -> list[tuple[Indices, RowBatch]]:
        """The `[N, 3]` shards, rows and captions as one batch for each layout, with its slots."""
        if self._grouping is None:
            self._grouping = self._group()
        groups, group_numbers, shard_numbers = self._grouping
        shards, rows, captions = places.T
        return [
            (own, RowBatch(groups[group], shard_numbers[shards[own]], rows[own], captions[own]))
            for group, own in group_equal(group_numbers[shards])
        ]

    def _group(self) -> _Grouping:
        by_layout: defaultdict[Hashable, list[int]] = defaultdict(list)
        for number, shard in enumerate(self):
            if shard.table.num_rows and shard.table.num_columns:
                by_layout[layout_of(shard)].append(number)
        group_numbers, shard_numbers = np.zeros((2, len(self)), np.int64)
        for group, members in enumerate(by_layout.values()):
            group_numbers[members], shard_numbers[members] = group, range(len(members))
        groups = [ShardGroup([self[n] for n in members]) for members in by_layout.values()]
        return _Grouping(groups, group_numbers, shard_numbers)
