"""The records of one batch, with the way to their images."""

import errno
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from catalog.errors import BadRecordError, DataError, machine_fault
from catalog.permutation import Indices
from catalog.records.view import Places, group_equal
from catalog.rng import derive
from catalog.stopping import checkpoint
from catalog.storage.retrying import retrying
from catalog.storage.shard import ALL_CAPTIONS, Record, Shard, loose_file
from catalog.storage.shard_list import ShardList

#: An encoded file, or ready `[H, W, 3]` pixels.
StoredImage = bytes | memoryview | NDArray[np.uint8]

_Read = TypeVar("_Read")

NO_SUCH_FILE = "there is no such file"
_ABSENT = {errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.ENAMETOOLONG}


class Selection:
    """What a batch mapper is given. A record's place in the batch is its slot."""

    def __init__(self, dataset: str, shards: ShardList, places: Places, indices: Indices) -> None:
        self.dataset = dataset
        self.shards = shards
        self.places = places
        self.indices = indices
        #: Set this to a dict to collect unreadable slots; otherwise the first one raises.
        self.rejected: dict[int, BadRecordError] | None = None
        self._records: list[Record] | None = None

    def __len__(self) -> int:
        return len(self.places)

    @property
    def records(self) -> list[Record]:
        """Built on first use, since work on whole columns needs none."""
        if self._records is None:
            self._records = [self.shards[s].record(row, c) for s, row, c in self.places.tolist()]
        return self._records

    def image_keys(self) -> Indices:
        return self.shards.image_keys(self.places[:, 0], self.places[:, 1])

    def integers(self, field: str) -> Indices:
        """One field of all records, read by column."""
        values = np.empty(len(self), np.int64)
        for number, slots in group_equal(self.places[:, 0]):
            if (stored := self.shards[number].integers(field)) is None:
                raise _no_integers(self.shards[number].dataset, field)
            values[slots] = stored[self.places[slots, 1]]
        return values

    def pixel_addresses(self) -> Indices:
        return self.shards.pixel_addresses(self.places[:, 0], self.places[:, 1])

    def original_sizes(self, decoded: Indices) -> Indices:
        """The `[2, B]` sizes as `decoded`, except for images that were resized when packed."""
        if self.shards.stores_sizes:
            for number, slots in group_equal(self.places[:, 0]):
                shard, rows = self.shards[number], self.places[slots, 1]
                for side, column in enumerate(shard.size_columns):
                    if (stored := shard.integers(column)) is not None:
                        decoded[side, slots] = stored[rows]
        return decoded

    def images(self) -> Iterator[tuple[int, StoredImage]]:
        return self.read_each(self._image)

    def read_each(self, read: Callable[[int], _Read]) -> Iterator[tuple[int, _Read]]:
        """Each slot with `read(slot)`. An absent file, or a ValueError, rejects the slot."""
        for slot in range(len(self)):
            checkpoint(name := partial(self.name, slot))
            try:
                found = retrying(partial(read, slot), name)
            except ValueError as reason:
                self.reject(slot, reason)
            except OSError as error:
                if error.errno not in _ABSENT:
                    raise machine_fault(name(), error) from error
                self.reject(slot, NO_SUCH_FILE)
            else:
                yield slot, found

    def reject(self, slot: int, reason: object) -> None:
        if self.rejected is None:
            raise self.error(slot, reason) from None
        self.rejected[slot] = self.error(slot, reason)

    def error(self, slot: int, reason: object) -> BadRecordError:
        return BadRecordError(
            reason, self.name(slot), "Repair it, or leave it out with a `subset`."
        )

    def name(self, slot: int) -> str:
        """Dataset, index and file, for messages."""
        return f"{self.dataset}: record {self.indices[slot]} ({self._file(slot)})"

    def _image(self, slot: int) -> StoredImage:
        record = self.records[slot]
        if "file_name" in record:
            return Path(record["file_name"]).read_bytes()
        shard = self.shards[self.places[slot, 0]]
        if "image" not in shard.columns:
            raise DataError(f"{self.dataset}: its records have no image. Use another mapper.")
        return shard.embedded_image(record["cur_id"])

    def _file(self, slot: int) -> str:
        # Records are not built for this, since that may be the very read that hangs.
        file = loose_file(self._records[slot] if self._records else {})
        if file or not self.shards:
            return str(file)
        return self.shards[self.places[slot, 0]].origin_of(int(self.places[slot, 1]))


class OneRecord(Selection):
    """A record that a caller hands in, perhaps edited. Without a shard, it is a loose file."""

    def __init__(self, record: Record, shard: Shard | None) -> None:
        row = record["cur_id"] if shard else 0
        # Ready pixels are read by address, so a wrong row must never get that far.
        if shard and not 0 <= row < shard.table.num_rows:
            raise DataError(f"{shard.dataset}: {shard.path} has no row {row}. Get the record anew.")
        shards, places = ShardList([shard] if shard else []), np.array([[0, row, ALL_CAPTIONS]])
        super().__init__(record.get("dataset", "a record"), shards, places, np.empty(0, np.int64))
        self._records = [record]

    def image_keys(self) -> Indices:
        if self.shards:
            return super().image_keys()
        return np.array([derive(str(self.records[0]["file_name"])) >> 1])

    def integers(self, field: str) -> Indices:
        if not isinstance(value := self.records[0].get(field), int | np.integer):
            raise _no_integers(self.dataset, field)
        return np.array([value], np.int64)

    def name(self, slot: int) -> str:
        return f"{self.dataset}: {self._file(slot)}"


def _no_integers(dataset: str, field: str) -> DataError:
    return DataError(
        f'{dataset}: this mapper needs a whole number "{field}" in every record. '
        f"Name its column, as in `columns: {{{field}: NAME}}`, or use another mapper."
    )
