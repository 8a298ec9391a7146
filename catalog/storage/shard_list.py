"""A dataset's shards, with look-ups that take a whole batch however many shards it spans."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from catalog.permutation import Indices
from catalog.storage.shard import Shard


class ShardList(tuple[Shard, ...]):
    def __init__(self, shards: Iterable[Shard]) -> None:
        sizes = {shard.pixel_size for shard in self if shard.columns}
        #: The size of the images, if all are ready pixels of one size.
        self.pixel_size = sizes.pop() if len(sizes) == 1 else None
        self.stores_sizes = any(shard.size_columns for shard in self)
        self._is_grouped = any(shard.is_grouped for shard in self)
        self._keys: Indices | None = None
        self._chunks: tuple[Indices, Indices, Indices] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return ShardList, (tuple(self),)  # Addresses hold only in this process.

    def image_keys(self, shards: Indices, rows: Indices) -> Indices:
        if self._keys is None:
            self._keys = np.array([shard.first_image_key for shard in self], np.int64)
        if self._is_grouped:
            places = zip(shards.tolist(), rows.tolist(), strict=True)
            rows = np.array([self[shard].group_of(row) for shard, row in places], np.int64)
        return self._keys[shards] + rows

    def pixel_addresses(self, shards: Indices, rows: Indices) -> Indices:
        assert self.pixel_size is not None
        if self._chunks is None:
            self._chunks = self._locate_chunks()
        shard_starts, chunk_starts, addresses = self._chunks
        rows = shard_starts[shards] + rows
        chunks = chunk_starts.searchsorted(rows, side="right") - 1
        length = 3 * self.pixel_size[0] * self.pixel_size[1]
        return addresses[chunks] + (rows - chunk_starts[chunks]) * length

    def _locate_chunks(self) -> tuple[Indices, Indices, Indices]:
        starts = np.cumsum([0, *(shard.table.num_rows for shard in self)])
        filled = [(n, shard.pixel_chunks()) for n, shard in enumerate(self) if shard.columns]
        return (
            starts,
            np.concatenate([starts[n] + chunks.first_rows for n, chunks in filled]),
            np.concatenate([chunks.addresses for _, chunks in filled]),
        )
