"""Reads scattered cells of an Arrow column, a batch at a time and without releasing the GIL.

pyarrow's `take` joins all the chunks that it is given, and its scalars cost a microsecond each. So
a `Column` notes where each chunk's buffers lie, and reads the cells by address. Only give it chunks
that have been validated.
"""

from collections.abc import Sequence
from functools import cache
from itertools import pairwise
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from catalog.core.columnar import arange
from catalog.core.rng import Indices

_TEXT = {pa.string(): "i4", pa.large_string(): "i8"}
_BYTES = {pa.binary(): "i4", pa.large_binary(): "i8"}
_LISTS = {pa.ListType: "i4", pa.LargeListType: "i8"}
#: Below this many cells, pyarrow's scalars are quicker than the dozen calls into NumPy.
_FEW = 8


class Cells(NamedTuple):
    """For each cell, the number of its chunk and its row within that chunk."""

    chunks: Indices
    rows: Indices

    def where(self, wanted: NDArray[np.bool_]) -> "Cells":
        return Cells(self.chunks[wanted], self.rows[wanted])


class Column:
    """One column across many tables. Chunks are numbered across all tables, and added on demand."""

    def __init__(self, kind: pa.DataType, chunk_count: int) -> None:
        self.kind = kind.storage_type if isinstance(kind, pa.BaseExtensionType) else kind
        self._has_nulls = False  # In any chunk added so far. False only enables faster code.
        self._is_extension = self.kind is not kind
        self._arrays: list[Any] = [None] * chunk_count
        # For each chunk: its offset, and the addresses of its first three buffers, or 0.
        self._layout = np.zeros((4, chunk_count), np.int64)
        is_nested = isinstance(self.kind, (*_LISTS, pa.FixedSizeListType, pa.DictionaryType))
        self._child = Column(self.kind.value_type, chunk_count) if is_nested else None

    def add(self, first: int, chunks: Sequence[pa.Array]) -> None:
        """Set the chunks from number `first` on. Threads that race here write the same values."""
        for number, chunk in enumerate(chunks, first):
            self._arrays[number] = chunk
            stored = chunk.storage if self._is_extension else chunk
            addresses = [buffer.address if buffer else 0 for buffer in stored.buffers()[:3]]
            if stored.null_count:
                self._has_nulls = True
            elif addresses:
                addresses[0] = 0
            self._layout[: len(addresses) + 1, number] = stored.offset, *addresses
            if self._child:
                is_dictionary = isinstance(self.kind, pa.DictionaryType)
                self._child.add(number, [stored.dictionary if is_dictionary else stored.values])

    def values(self, cells: Cells) -> list[Any]:
        """The cells as pyarrow's `as_py` gives them."""
        if len(cells.rows) < _FEW or not self._is_read_by_address:
            places = zip(cells.chunks.tolist(), cells.rows.tolist(), strict=True)
            return [self._arrays[chunk][row].as_py() for chunk, row in places]
        if not self._has_nulls:
            return self._present_values(cells)
        valid = self.validity(cells)
        present = iter(self._present_values(cells.where(valid)))
        return [next(present) if is_valid else None for is_valid in valid.tolist()]

    def items(self, cells: Cells, positions: Indices) -> list[list[Any]]:
        """Each list cell's non-null items, or only item `positions[i]` of them if that is >= 0."""
        child = self._child
        is_dense = child and type(self.kind) in _LISTS and not (self._has_nulls or child._has_nulls)
        if is_dense and len(positions) >= _FEW:
            starts, counts = self._ranges(cells, _LISTS[type(self.kind)])
            is_one = positions >= 0
            return self._lists(cells, starts + positions * is_one, np.where(is_one, 1, counts))
        lists = ([item for item in own or () if item is not None] for own in self.values(cells))
        wanted = zip(lists, positions.tolist(), strict=True)
        return [own if position < 0 else [own[position]] for own, position in wanted]

    def integers(self, cells: Cells) -> Indices:
        """The cells of an integer column. A null gives an arbitrary number."""
        return self._numbers(cells, self.kind).astype(np.int64)

    @property
    def has_spans(self) -> bool:
        return self.kind in _BYTES

    def spans(self, cells: Cells) -> tuple[Indices, Indices]:
        """The addresses and sizes of binary cells. A null is empty."""
        starts, sizes = self._ranges(cells, _BYTES.get(self.kind) or _TEXT[self.kind])
        sizes *= self.validity(cells)
        return self._layout[3][cells.chunks] + starts, sizes

    def tensor_addresses(self, cells: Cells) -> Indices:
        """The address of each cell's first byte, in a column of uint8 tensors."""
        assert self._child
        first = self._positions(cells) * self.kind.list_size
        return self._child._addresses(Cells(cells.chunks, first), 1)

    @property
    def _is_read_by_address(self) -> bool:
        kind = self.kind
        is_number = pa.types.is_integer(kind) or kind in (pa.float32(), pa.float64())
        is_nested = isinstance(kind, (*_LISTS, pa.DictionaryType))
        return not self._is_extension and (is_number or is_nested or _is_text(kind))

    def _present_values(self, cells: Cells) -> list[Any]:
        if isinstance(self.kind, pa.DictionaryType):
            assert self._child
            codes = self._numbers(cells, self.kind.index_type).astype(np.int64)
            return self._child.values(Cells(cells.chunks, codes))
        if type(self.kind) in _LISTS:
            return self._lists(cells, *self._ranges(cells, _LISTS[type(self.kind)]))
        if _is_text(self.kind):
            return _texts_at(*self.spans(cells))
        return self._numbers(cells, self.kind).tolist()

    def _lists(self, cells: Cells, starts: Indices, counts: Indices) -> list[list[Any]]:
        assert self._child
        bounds = np.concatenate([[0], counts.cumsum()])
        rows = (starts - bounds[:-1]).repeat(counts) + arange(int(bounds[-1]))
        items = self._child.values(Cells(cells.chunks.repeat(counts), rows))
        return [items[start:stop] for start, stop in pairwise(bounds.tolist())]

    def _positions(self, cells: Cells) -> Indices:
        return self._layout[0][cells.chunks] + cells.rows

    def _addresses(self, cells: Cells, width: int) -> Indices:
        """Where the cells lie in the buffer of values or offsets."""
        return self._layout[2][cells.chunks] + self._positions(cells) * width

    def _numbers(self, cells: Cells, kind: pa.DataType) -> NDArray[Any]:
        letter = "f" if pa.types.is_floating(kind) else "iu"[pa.types.is_unsigned_integer(kind)]
        width = kind.bit_width // 8
        return _numbers_at(self._addresses(cells, width), f"{letter}{width}")

    def _ranges(self, cells: Cells, offset_type: str) -> tuple[Indices, Indices]:
        """Each variable-length cell's start and length, read from Arrow's offsets buffer."""
        width = np.dtype(offset_type).itemsize
        addresses = self._addresses(cells, width)
        starts = _numbers_at(addresses, offset_type).astype(np.int64)
        return starts, _numbers_at(addresses + width, offset_type) - starts

    def validity(self, cells: Cells) -> NDArray[np.bool_]:
        """Which of the cells are not null."""
        if not self._has_nulls:
            return np.full(len(cells.rows), True)
        bitmaps = self._layout[1][cells.chunks]
        has_bitmap = bitmaps != 0
        bits = self._positions(cells)[has_bitmap]
        valid = ~has_bitmap
        valid[has_bitmap] = _numbers_at(bitmaps[has_bitmap] + (bits >> 3), "u1") >> (bits & 7) & 1
        return valid


def _is_text(kind: pa.DataType) -> bool:
    return pa.types.is_string(kind) or pa.types.is_large_string(kind)


def _numbers_at(addresses: Indices, dtype: str) -> NDArray[Any]:
    return _address_space(dtype)[addresses - 1]


def _texts_at(addresses: Indices, sizes: Indices) -> list[str]:
    memory, starts = _address_space("u1").data, addresses - 1
    bounds = zip(starts.tolist(), (starts + sizes).tolist(), strict=True)
    return [str(memory[start:stop], "utf-8") for start, stop in bounds]


@cache
def _address_space(dtype: str) -> NDArray[Any]:
    """A view of all process memory. Item n starts at address n + 1, as NumPy rejects address 0.

    Never assign the array to a variable: a debugger that printed it would crash the process.
    """
    layout = {"shape": (2**56,), "strides": (1,), "typestr": np.dtype(dtype).str, "version": 3}
    return np.asarray(SimpleNamespace(__array_interface__=layout | {"data": (1, True)}))
