"""Builds the index of a table in bounded memory, and links the rows that show the same image.

Which columns occur, whether ids are numbers and which rows belong together is known only at
the end. So the rows pass through a temporary file.
"""

import logging
import tempfile
from collections.abc import Iterable, Iterator
from hashlib import blake2b
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from catalog.core.errors import DataError
from catalog.core.rng import Indices
from catalog.formats.base import SourceFiles
from catalog.formats.tables.cells import Cells
from catalog.formats.tables.values import FIELDS, ID
from catalog.storage.cache import cache_folder
from catalog.storage.shard import FIRST_ROW, NEXT_ROW, NO_ROW

_log = logging.getLogger("catalog")


class Groups:
    def __init__(self) -> None:
        # Of 128 bits: with 64, two of a billion images would collide in one table of forty.
        self._hashes = bytearray()

    def add(self, identities: Iterable[str]) -> None:
        self._hashes += b"".join(
            [blake2b(text.encode(), digest_size=16).digest() for text in identities]
        )

    def links(self) -> tuple[Indices, Indices] | None:
        """For each row, its group's first row and the next one. None if no two rows agree."""
        high, low = np.frombuffer(self._hashes, np.uint64).reshape(-1, 2).T
        ordered = np.sort(high)
        if not (ordered[1:] == ordered[:-1]).any():
            return None
        del ordered
        order = np.lexsort((low, high))  # Stable, so a group's rows stay in the file's order.
        opens = np.zeros(len(order), bool)
        opens[0] = True
        for half in (high, low):
            ordered = half[order]
            opens[1:] |= ordered[1:] != ordered[:-1]
        del high, low, half, ordered
        self._hashes = bytearray()

        first, following = np.empty_like(order), np.empty_like(order)
        first[order] = order[opens][opens.cumsum() - 1]
        following[order[:-1]] = order[1:]
        following[order[np.roll(opens, -1)]] = NO_ROW
        return first, following


def index_rows(parts: Iterable[Cells], source: SourceFiles) -> Iterator[pa.RecordBatch]:
    parts = iter(parts)
    if (first := next(parts, None)) is None:
        return
    names = (*first.kind.required, *first.kind.optional, *source.columns, "class_name")
    schema = pa.schema({name: FIELDS.get(name, ID).type for name in names} | _ready_types(first))
    tally = _Tally()
    with tempfile.TemporaryFile(dir=cache_folder()) as spool:
        with pa.ipc.new_stream(spool, schema) as writer:
            for cells in chain([first], parts):
                _require_alike(cells, first)
                typed = cells.typed(source.classes)
                tally.count(cells, typed)
                gaps = {f.name: pa.nulls(len(cells.numbers), f.type) for f in schema}
                writer.write(pa.record_batch(gaps | typed, schema))
        spool.seek(0)
        yield from tally.finish(pa.ipc.open_stream(spool))


def _ready_types(cells: Cells) -> dict[str, pa.DataType]:
    return {name: column.type for name, column in cells.ready.items()}


def _require_alike(cells: Cells, first: Cells) -> None:
    if differences := _ready_types(cells).items() ^ _ready_types(first).items():
        name = min((name for name, _ in differences), key=lambda name: (name != "image", name))
        raise DataError(
            f"{cells.path}, {cells.unit} {cells.numbers[0]}: the {name} has another type than at "
            f"the start of {first.path}. Write all rows alike, or give each kind its own entry."
        )


class _Tally:
    """What the rows so far say about the whole table."""

    def __init__(self) -> None:
        self._rows = 0
        self._captionless = 0
        self._example = ""
        self._present: set[str] = set()
        self._kept: set[str] = set()  # Columns that must not become integers.
        self._groups = Groups()

    def count(self, cells: Cells, typed: dict[str, pa.Array]) -> None:
        self._present |= typed.keys()
        for name in cells.columns.keys() - FIELDS.keys() - self._kept:
            if not all(
                v is None or (type(v) is int and abs(v) < 2**63) for v in cells.values(name)
            ):
                self._kept.add(name)
        self._kept |= cells.ready.keys()
        self._groups.add(self._identities(cells, typed))
        self._rows += len(cells.numbers)

    def finish(self, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        if self._captionless:
            _log.warning(
                "%d row(s) have no caption and give no record, the first in %s.",
                self._captionless,
                self._example,
            )
        links, start = self._groups.links(), 0
        numbered = self._present - FIELDS.keys() - self._kept
        for batch in batches:
            columns = {name: batch[name] for name in batch.schema.names if name in self._present}
            columns |= {name: columns[name].cast(pa.int64()) for name in numbered}
            if links:
                rows = slice(start, start + len(batch))
                columns |= {FIRST_ROW: links[0][rows], NEXT_ROW: links[1][rows]}
            start += len(batch)
            yield pa.record_batch(columns)

    def _identities(self, cells: Cells, typed: dict[str, pa.Array]) -> list[str]:
        identities = cells.identities or _named_identities(cells, typed)
        if "caption" in typed:
            for row in (typed["caption"].value_lengths().to_numpy() == 0).nonzero()[0]:
                # It stands alone, so that every group opens with a row that gives a record.
                identities[row] = f"\0{self._rows + row}"
                self._captionless += 1
                self._example = self._example or f"{cells.path}, {cells.unit} {cells.numbers[row]}"
        return identities


def _named_identities(cells: Cells, typed: dict[str, pa.Array]) -> list[str]:
    absent: list[Any] = [None] * len(cells.numbers)
    parts = [typed[name].to_pylist() if name in typed else absent for name in cells.kind.identity]
    return parts[0] if len(parts) == 1 else [*map(repr, zip(*parts, strict=True))]
