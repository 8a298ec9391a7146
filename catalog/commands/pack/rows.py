"""Turns a dataset's records back into table rows: one per image, with all its captions."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from catalog.commands.pack.images import Files, ReadyPixels
from catalog.core.errors import BadRecordError, DataError
from catalog.core.rng import Indices
from catalog.formats.arrow import Label
from catalog.formats.columns import STANDARD_FIELDS
from catalog.records.sequence import Records
from catalog.storage.shard import ALL_CAPTIONS, Record, Shard

#: Fields that link a record to partner rows by row number. Packing renumbers the rows, so it drops
#: these fields. The `noun_prompts` mapper then finds the partners by itself.
_ROW_NUMBERS = ("pairindex", "pairentity")
_SCANNED = 65_536  # How many records `image_starts` examines at a time.


def image_starts(records: Records, span: range) -> Iterator[Indices]:
    """Yield the index of each image's first record in `span`, in arrays of bounded size."""
    before = np.full((1, 3), -1)
    for start in span[::_SCANNED]:
        positions = np.arange(start, min(start + _SCANNED, span.stop))
        places = np.concatenate([before, records.view.locate(positions)])
        continues = (places[1:, :2] == places[:-1, :2]).all(axis=1)
        yield positions[~continues | (places[1:, 2] == ALL_CAPTIONS)]
        before = places[-1:]


@dataclass(frozen=True)
class RowMaker:
    """Converts consecutive records into Arrow record batches that all have the same schema."""

    records: Records
    storage: Files | ReadyPixels
    types: dict[str, pa.DataType]  #: The types of all columns but the image's.
    label: Label

    @classmethod
    def of(cls, records: Records, storage: Files | ReadyPixels) -> "RowMaker":
        shards = [shard for shard in records.shards if shard.columns]
        shared = [name for name in shards[0].columns if all(name in s.columns for s in shards)]
        if "image" not in shared:
            raise DataError(f"{records.name}: its records have no images, so it cannot be packed.")
        fields = tuple(name for name in shared if name not in (*STANDARD_FIELDS, *_ROW_NUMBERS))
        textual = [shard for shard in shards if _has_text_ids(shard)]
        types = {"caption": pa.list_(pa.string())} if "caption" in shared else {}
        types["image_id"] = pa.string() if textual else pa.int64()
        types |= {name: _field_type(records.name, shards, name) for name in fields}
        label = Label(fields=fields, numbered_ids=all(shard.numbered_ids for shard in textual))
        return cls(records, storage, types, label)

    @property
    def schema(self) -> pa.Schema:
        return self._batch([], [], np.empty((2, 0), np.int64)).schema

    def __call__(self, bounds: Indices) -> tuple[pa.RecordBatch, list[tuple[BadRecordError, int]]]:
        """Make one row per image. Image i has the records from `bounds[i]` up to `bounds[i + 1]`.

        Also return, for each unreadable image, its error and its number of records.
        """
        firsts = self.records.select(bounds[:-1])
        images = {}
        sizes = np.zeros((2, len(firsts)), np.int64)
        for slot, image in firsts.images():
            try:
                images[slot], sizes[:, slot] = self.storage.convert(image)
            except ValueError as reason:
                firsts.reject(slot, reason)
        records = self.records.select(np.arange(bounds[0], bounds[-1])).records
        starts = bounds - bounds[0]
        rows = [self._row(records[starts[slot] : starts[slot + 1]]) for slot in images]
        batch = self._batch(rows, [*images.values()], firsts.original_sizes(sizes)[:, [*images]])
        counts = np.diff(bounds).tolist()
        return batch, [(error, counts[slot]) for slot, error in sorted(firsts.rejected.items())]

    def _row(self, records: list[Record]) -> dict[str, Any]:
        captions = [caption for record in records for caption in record.get("captions", ())]
        row = records[0] | {"caption": captions}
        if self.types["image_id"] == pa.string() and row["image_id"] is not None:
            row["image_id"] = str(row["image_id"])
        return row

    def _batch(
        self, rows: list[dict[str, Any]], images: list[Any], sizes: Indices
    ) -> pa.RecordBatch:
        columns = {
            key: pa.array([row[key] for row in rows], kind) for key, kind in self.types.items()
        }
        return pa.record_batch(self.storage.columns(images, sizes) | columns)


def _field_type(dataset: str, shards: list[Shard], name: str) -> pa.DataType:
    """Return an Arrow type that can hold the field's values from every shard."""
    kinds = {shard.column(name).type for shard in shards}
    # Drop dictionary encoding: an Arrow file cannot change its dictionary between batches.
    kinds = {kind.value_type if pa.types.is_dictionary(kind) else kind for kind in kinds}
    schemas = [pa.schema({name: kind}) for kind in sorted(kinds, key=str)]
    try:
        return pa.unify_schemas(schemas, promote_options="permissive").field(name).type
    except pa.ArrowException:
        raise DataError(
            f"{dataset}: its field {name} has the types {sorted(map(str, kinds))}, so it cannot be "
            "packed. Give it one type in each source's `fields`."
        ) from None


def _has_text_ids(shard: Shard) -> bool:
    return "image_id" in shard.columns and not pa.types.is_integer(shard.column("image_id").type)
