"""The partners that a table lists itself, in `pairindex` and `pairentity`."""

from functools import partial

import msgspec
import numpy as np
import pyarrow as pa

from catalog.errors import BadRecordError
from catalog.mappers.partners.partner import Partner
from catalog.permutation import Indices
from catalog.records import Records
from catalog.records.derived import derived_table, runs
from catalog.storage.shard import Record, Shard

FIELDS = ("pairindex", "pairentity")
_ABSENT = -1
_TASK = 100_000


class ListedPartners:
    """Leads from the row numbers of a source to positions in a view, which may lack some rows."""

    def __init__(self, records: Records) -> None:
        shards = records.shards
        # The rows of all sources are numbered through. A view may hold one source twice.
        self._rows: dict[str, range] = {}
        total = 0
        for name, count in {s.dataset: s.first_row + s.table.num_rows for s in shards}.items():
            self._rows[name] = range(total, total + count)
            total += count
        starts = [self._rows[shard.dataset].start + shard.first_row for shard in shards]
        self._starts = {(s.dataset, s.number): n for s, n in zip(shards, starts, strict=True)}
        table = derived_table(records, ["rows", starts], partial(_build, records, starts, total))
        self._positions: Indices = table["position"].chunk(0).to_numpy()
        self._has_all_rows = self._positions.min() != _ABSENT
        #: Whether no record of the view needs a partner from beyond its list.
        self.suffice = self._has_all_rows and all(_lists_for_all(s) for s in shards if s.columns)

    def options(self, record: Record) -> list[Partner] | None:
        """The other records that `record` lists; failing that, itself. None if it does not say."""
        rows = self._rows.get(record.get("dataset", ""))
        if rows is None or all(record.get(field) is None for field in FIELDS):
            return None
        pairs = [(rows[number], entity) for number, entity in _pairs(record, len(rows))]
        start = self._starts.get((record["dataset"], record.get("arr_id", _ABSENT)))
        own = None if start is None else start + record.get("cur_id", 0)
        others = [Partner(int(self._positions[row]), e) for row, e in pairs if row != own]
        if present := [partner for partner in others if partner.position != _ABSENT]:
            return present
        if not self._has_all_rows:
            return None
        return [Partner(None, entity) for _, entity in pairs] or [Partner(None, "")]


def _pairs(record: Record, row_count: int) -> list[tuple[int, str]]:
    listed = [record.get(field) for field in FIELDS]
    try:
        numbers, entities = msgspec.convert(listed, tuple[list[int], list[str]])
    except (msgspec.ValidationError, UnicodeError):
        raise BadRecordError(
            "pairindex must be a list of row numbers and pairentity a list of words, "
            f"not {listed[0]!r:.40} and {listed[1]!r:.40}"
        ) from None
    if len(numbers) != len(entities):
        raise BadRecordError(f"pairindex has {len(numbers)} items, but pairentity {len(entities)}")
    if beyond := [number for number in numbers if not 0 <= number < row_count]:
        raise BadRecordError(
            f"pairindex lists row {beyond[0]}, but the table's rows are 0 to {row_count - 1}"
        )
    return list(zip(numbers, entities, strict=True))


def _lists_for_all(shard: Shard) -> bool:
    return all(field in shard.columns and not shard.column(field).null_count for field in FIELDS)


def _build(records: Records, starts: list[int], total: int) -> pa.Table:
    """For each row, the last position that holds it."""
    positions = np.full(total, _ABSENT)
    for task in runs(range(len(records)), _TASK):
        indices = np.arange(task.start, task.stop)
        shards, rows, _ = records.view.locate(indices).T
        np.maximum.at(positions, np.array(starts)[shards] + rows, indices)
    return pa.table({"position": positions})
