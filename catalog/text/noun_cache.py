"""Tags a dataset's captions once, and looks their nouns up from then on."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from functools import partial
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from catalog.permutation import Indices
from catalog.progress import progress
from catalog.records import Records
from catalog.records.derived import derived_table, runs, text_keys
from catalog.storage.parallel import parallel_map, process_count
from catalog.text.nouns import WORD_TYPES, Nouns, Tagger
from catalog.text.vetting import fault_in

_VERSION = 1  # Raise it when the rules for nouns change.
#: Records for each table. It bounds the memory, and the work that an interruption loses.
_PART = 500_000
_TASK = 1000
_LEAST_FOR_A_PROCESS = 10_000
# Both word types are kept, since the tagging is what takes the time.
_SCHEMA = pa.schema([("key", pa.int64()), *((name, pa.large_binary()) for name in WORD_TYPES)])
_decode = msgspec.msgpack.Decoder(Nouns).decode


class NounCache:
    """Finds a caption by the hash of its text, so that an edited record never gets stale nouns.

    A caption that `records` do not hold is tagged on the spot, with the same result.
    """

    def __init__(self, tagger: Tagger, word_type: str, records: Records | None = None) -> None:
        self._tagger = tagger
        self._word_type = word_type
        self._records = records
        self._parts: list[tuple[Indices, pa.ChunkedArray]] = []
        if records is not None:
            for part in runs(range(len(records)), _PART):
                self._add(records, part)

    def __reduce__(self) -> tuple[Any, ...]:
        return NounCache, (self._tagger, self._word_type, self._records)

    def filled_with(self, records: Records) -> "NounCache":
        return NounCache(self._tagger, self._word_type, records)

    def nouns(self, captions: Sequence[str]) -> list[Nouns]:
        cached = {slot: _decode(cell.as_py()) for slot, cell in self._cells(text_keys(captions))}
        select = WORD_TYPES[self._word_type]
        return [cached.get(n) or select(self._tagger(text)) for n, text in enumerate(captions)]

    def _cells(self, keys: Indices) -> Iterator[tuple[int, pa.Scalar]]:
        for known, column in self._parts:
            rows = known.searchsorted(keys).clip(max=len(known) - 1)
            slots = np.flatnonzero(known[rows] == keys)
            yield from zip(slots.tolist(), column.take(rows[slots]), strict=True)

    def _add(self, records: Records, part: range) -> None:
        key = ["nouns", _VERSION, self._tagger.version, _PART, part.start]
        table = derived_table(records, key, partial(self._tag_part, records, part))
        if table.num_rows:
            self._parts.append((table["key"].chunk(0).to_numpy(), table[self._word_type]))

    def _tag_part(self, records: Records, part: range) -> pa.Table:
        work = partial(_tag, self._tagger)
        processes = process_count(len(part), _LEAST_FOR_A_PROCESS)
        tasks = self._new_captions(records, part)
        batches = []
        with (
            progress(f"Tagging {records.name}", len(records), "records") as advance,
            closing(parallel_map(work, tasks, processes)) as results,
        ):
            advance(part.start)
            for task, batch in zip(runs(part, _TASK), results, strict=True):
                batches.append(batch)
                advance(len(task))
        return pa.Table.from_batches(batches, _SCHEMA).sort_by("key").combine_chunks()

    def _new_captions(self, records: Records, part: range) -> Iterator[list[str]]:
        """Mixes and web data repeat many captions, and each is tagged only once."""
        seen: set[int] = set()
        for task in runs(part, _TASK):
            chosen = records[task.start : task.stop]
            captions = [text for record in chosen for text in record.get("captions", ())]
            if fault_in(captions):  # The mapper will reject those, and name their records.
                captions = [text for text in captions if not fault_in([text])]
            keys = text_keys(captions)
            seen.update(int(keys[slot]) for slot, _ in self._cells(keys))
            new = {
                k: text for k, text in zip(keys.tolist(), captions, strict=True) if k not in seen
            }
            seen.update(new)
            yield list(new.values())


def _tag(tagger: Tagger, captions: list[str]) -> pa.RecordBatch:
    tagged = [tagger(caption) for caption in captions]
    columns = [[msgspec.msgpack.encode(rule(t)) for t in tagged] for rule in WORD_TYPES.values()]
    return pa.record_batch([text_keys(captions), *columns], schema=_SCHEMA)
