"""The records of one batch, with the way to their images."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from catalog.errors import BadRecordError, DataError
from catalog.permutation import Indices
from catalog.records.view import Places, group_equal
from catalog.rng import derive
from catalog.storage.shard import ALL_CAPTIONS, Record, Shard


class Selection:
    """What a batch mapper is given. A record's place in the batch is its slot."""

    def __init__(self, dataset: str, shards: Sequence[Shard], places: Places, indices: Indices):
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
        keys = self.places[:, 1].copy()
        for shard, slots in group_equal(self.places[:, 0]):
            keys[slots] += self.shards[shard].first_image_key
        return keys

    def encoded_image(self, slot: int) -> bytes | memoryview:
        """Raises ValueError if the record's file is absent."""
        record = self.records[slot]
        if "file_name" not in record:
            shard = self.shards[self.places[slot, 0]]
            if "image" not in shard.columns:
                raise DataError(f"{self.dataset}: its records have no image. Use another mapper.")
            return shard.embedded_image(record["cur_id"])
        try:
            return Path(record["file_name"]).read_bytes()
        except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
            raise ValueError("there is no such file") from None
        except OSError as error:
            # The fault is the machine's and not the record's, so no substitute may hide it.
            raise DataError(
                f"{self.name(slot)}: {error.strerror}. Check the disk and the permissions."
            ) from error

    def reject(self, slot: int, reason: object) -> None:
        error = BadRecordError(reason, self.name(slot))
        if self.rejected is None:
            raise error.with_advice("Repair it, or leave it out with a `subset`.") from None
        self.rejected[slot] = error

    def name(self, slot: int) -> str:
        """Dataset, index and file, for messages."""
        return f"{self.dataset}: record {self.indices[slot]} ({self._file(slot)})"

    def _file(self, slot: int) -> str:
        shard, row = self.shards[self.places[slot, 0]], self.places[slot, 1]
        stored = f"row {row} of {next(iter(shard.origins), shard.path)}"
        return str(self.records[slot].get("file_name", stored))


class OneRecord(Selection):
    """A record that a caller hands in, perhaps edited. Without a shard, it is a loose file."""

    def __init__(self, record: Record, shard: Shard | None) -> None:
        places = np.array([[0, record["cur_id"] if shard else 0, ALL_CAPTIONS]])
        dataset = record.get("dataset", "a record")
        super().__init__(dataset, [shard] if shard else [], places, np.empty(0, np.int64))
        self._records = [record]

    def image_keys(self) -> Indices:
        if self.shards:
            return super().image_keys()
        return np.array([derive(str(self.records[0]["file_name"])) >> 1])

    def name(self, slot: int) -> str:
        file = self._file(slot) if self.shards else self.records[slot]["file_name"]
        return f"{self.dataset}: {file}"
