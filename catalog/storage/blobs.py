"""Reads the cells of a binary column where they lie. pyarrow's scalars would copy each."""

from bisect import bisect_right
from itertools import accumulate
from struct import Struct

import pyarrow as pa

from catalog.storage.paging import paged_in

_BOUNDS = {pa.binary(): Struct("=2i"), pa.large_binary(): Struct("=2q")}


class Blobs:
    def __init__(self, column: pa.ChunkedArray) -> None:
        self._chunks = column.chunks
        self._starts = [0, *accumulate(map(len, self._chunks))]
        self._bounds = _BOUNDS.get(column.type)

    def __getitem__(self, row: int) -> memoryview:
        """Empty for a null."""
        number = bisect_right(self._starts, row) - 1
        chunk, row = self._chunks[number], row - self._starts[number]
        if self._bounds is None or (chunk.null_count and chunk.slice(row, 1).null_count):
            return memoryview(chunk[row].as_py() or b"")
        _, offsets, data = chunk.buffers()
        start, stop = self._bounds.unpack_from(
            offsets, (chunk.offset + row) * self._bounds.size // 2
        )
        return paged_in(data, start, stop - start) if start < stop else memoryview(b"")
