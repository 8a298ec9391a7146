"""`Records`, the lazy sequence that `catalog.get` returns."""

import hashlib
import json
import operator
from collections.abc import Iterator, Sequence
from typing import Self, SupportsIndex, overload

import numpy as np

from catalog.core.rng import Indices
from catalog.records.selection import RecordSelection
from catalog.records.views import SubsetView, View
from catalog.storage.row_batch import ShardList
from catalog.storage.shard import Record

_READ_AHEAD = 1024  # Iteration locates this many records at once.


class Records(Sequence[Record]):
    """A lazy sequence of dicts. Slices are lazy too. A pickle holds file paths, not data."""

    def __init__(self, name: str, view: View) -> None:
        self.name = name
        self.view = view
        self.shards = ShardList(view.shards)

    def __len__(self) -> int:
        return len(self.view)

    @overload
    def __getitem__(self, index: SupportsIndex) -> Record: ...
    @overload
    def __getitem__(self, index: slice) -> Self: ...
    def __getitem__(self, index: SupportsIndex | slice) -> Record | Self:
        if isinstance(index, slice):
            part = type(self)(self.name, SubsetView(self.view, range(len(self))[index]))
            part.shards = self.shards  # Reuse the ShardList, which caches Arrow chunk addresses.
            return part
        position = operator.index(index)
        if not -len(self) <= position < len(self):
            raise IndexError(f"{self.name} has {len(self):,} records, so none at {position}")
        return self.select(np.array([position % len(self)])).records[0]

    def __iter__(self) -> Iterator[Record]:
        for start in range(0, len(self), _READ_AHEAD):
            yield from self.select(np.arange(start, min(start + _READ_AHEAD, len(self)))).records

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Records | list):
            return NotImplemented
        return len(self) == len(other) and all(map(operator.eq, self, other))

    def __repr__(self) -> str:
        return f"<{len(self):,} records of {self.name}>"

    def select(self, indices: Indices) -> RecordSelection:
        """The records at `indices`, to be read together."""
        return RecordSelection(self.name, self.shards, self.view.locate(indices), indices)

    def fingerprint(self) -> str:
        """A hash of the records' files and order. It survives renaming or copying the data."""
        text = json.dumps(self.view.describe(), sort_keys=True)
        return hashlib.blake2b(text.encode(), digest_size=16).hexdigest()
