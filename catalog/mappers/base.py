"""The contract between mappers and the loader."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

import torch

from catalog.core.errors import DataError
from catalog.core.rng import KeyedRng
from catalog.image.pipeline import CPU, Target
from catalog.mappers.collation import Batch, Sample, collate, rows_of
from catalog.records.registry import ShardFinder
from catalog.records.selection import OneRecord, RecordSelection
from catalog.records.sequence import Records
from catalog.storage.shard import Record

#: These say where a record is stored. Samples keep them; batches have `index` instead.
ADDRESS = frozenset({"dataset", "arr_id", "cur_id", "file_name"})


class Mapper(ABC):
    """Turns one record into one sample. Threads share a mapper, so calls must not change it."""

    @abstractmethod
    def __call__(self, record: Record, key: int | None = None) -> Sample:
        """`key` is a 64-bit number from which every random choice should follow."""

    def collate(self, samples: Sequence[Sample]) -> Batch:
        """Join samples into a batch. Override this to post-process batches."""
        return collate(samples)


class BatchMapper(Mapper):
    """A built-in mapper. It maps whole batches, and a record as the batch of one."""

    def __init__(self, *, train: bool = False) -> None:
        self.train = train
        self.finder = ShardFinder()

    @abstractmethod
    def map_batch(self, selection: RecordSelection, rng: KeyedRng, target: Target) -> Batch:
        """Any tensor may already be on the target's device; the loader moves the others."""

    def bind(self, records: Records) -> None:
        """A loader calls this once, before its workers start, with the records that it maps."""
        self.finder.remember(records.shards)

    @property
    def collates_as_it_maps(self) -> bool:
        """False if a user's subclass overrides `collate`, which must then see each batch."""
        return type(self).collate.__module__.startswith("catalog.")

    @property
    def maps_batches(self) -> bool:
        """False if user code must see each record, so that `map_batch` cannot stand in."""
        return type(self).__call__ is BatchMapper.__call__

    def __call__(self, record: Record, key: int | None = None) -> Sample:
        if key is None:
            # From torch, which its DataLoader seeds anew for each worker and epoch.
            key = int(torch.randint(2**63 - 1, (), device="cpu")) if self.train else 0
        selection = OneRecord(record, self.finder.find(record))
        batch = self.map_batch(selection, KeyedRng.of_key(key), CPU)
        selection.raise_if_rejected()
        return self.split(batch, selection)[0]

    def split(self, batch: Batch, selection: RecordSelection) -> list[Sample]:
        """Each record, with its part of `batch` added."""
        parts = rows_of(batch, len(selection))
        return [record | part for record, part in zip(selection.records, parts, strict=True)]

    def collate(self, samples: Sequence[Sample]) -> Batch:
        return collate(samples, without=ADDRESS)


def require_field(
    batch: Batch, key: str, selection: RecordSelection, *, mapper: str, holds: str
) -> None:
    if key not in batch:
        raise DataError(
            f"{selection.dataset}: the {mapper} mapper needs records with {holds}. "
            "Name their column under `columns`, or use another mapper."
        )


class FunctionMapper(Mapper):
    """Passes `key` only to a function that has a parameter of that name."""

    def __init__(self, function: Callable[..., Sample]) -> None:
        self._function = function
        self._takes_key = takes_key(function)

    def __call__(self, record: Record, key: int | None = None) -> Sample:
        return self._function(record, key=key) if self._takes_key else self._function(record)

    def collate(self, samples: Sequence[Sample]) -> Batch:
        batch: Batch = getattr(self._function, "collate", super().collate)(samples)
        return batch


def takes_key(function: Callable[..., Sample]) -> bool:
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:  # A built-in, such as dict.
        return False
    return any(p.name == "key" or p.kind is p.VAR_KEYWORD for p in parameters)
