"""The contract between mappers and the loader."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch

from catalog.core.errors import DataError
from catalog.core.rng import KeyedRng
from catalog.image.pipeline import CPU, Target
from catalog.mappers.collation import Batch, Sample, collate
from catalog.mappers.layout import Columns, Layout
from catalog.records.registry import ShardFinder
from catalog.records.selection import OneRecord, RecordSelection
from catalog.records.sequence import Records
from catalog.storage.shard import Record


class Mapper(ABC):
    """Turns one record into one sample. Threads share a mapper, so calls must not change it."""

    @abstractmethod
    def __call__(self, record: Record, key: int | None = None) -> Sample:
        """`key` is a 64-bit number from which every random choice should follow."""

    def collate(self, samples: Sequence[Sample]) -> Batch:
        """Join samples into a batch. Override this to post-process batches."""
        return collate(samples)


@dataclass(frozen=True)
class TokenCounter:
    """Measures a record's texts as a mapper would tokenize them, but without truncating them."""

    limit: int  #: The most tokens that the mapper keeps of one text.
    #: Returns each text's number of tokens, special tokens included. Raises ValueError, with the
    #: reason, for a record that the mapper would reject.
    measure: Callable[[Record], list[int]]


class BatchMapper(Mapper):
    """A built-in mapper. It maps whole batches, and a record as the batch of one."""

    layout = Layout()

    def __init__(self, *, train: bool = False) -> None:
        self.train = train
        self.finder = ShardFinder()

    @abstractmethod
    def map_batch(self, selection: RecordSelection, rng: KeyedRng, target: Target) -> Columns:
        """Any tensor may already be on the target's device; the loader moves the others."""

    def bind(self, records: Records) -> None:
        """A loader calls this once, before its workers start, with the records that it maps."""
        self.finder.remember(records.shards)

    def token_counter(self, *, train: bool) -> TokenCounter | None:
        """Return a counter for this mapper's texts, or None if it has no text.

        `train` stands in for the mapper's own, since building a training mapper can need more
        than counting does, such as a tagger.
        """
        return None

    @property
    def overrides_collate(self) -> bool:
        """Whether a subclass has its own `collate`, which a loader must then call on samples."""
        return type(self).collate is not BatchMapper.collate

    @property
    def maps_batches(self) -> bool:
        """False if user code must see each record, so that `map_batch` cannot stand in."""
        return type(self).__call__ is BatchMapper.__call__

    def __call__(self, record: Record, key: int | None = None) -> Sample:
        if key is None:
            # From torch, which its DataLoader seeds anew for each worker and epoch.
            key = int(torch.randint(2**63 - 1, (), device="cpu")) if self.train else 0
        selection = OneRecord(record, self.finder.find(record))
        columns = self.map_batch(selection, KeyedRng.of_key(key), CPU)
        selection.raise_if_rejected()
        return self.layout.split(columns, selection)[0]

    def collate(self, samples: Sequence[Sample]) -> Batch:
        return self._finish_batch(self.layout.collate(samples))

    def collate_columns(self, columns: Columns, selection: RecordSelection) -> Batch:
        """Return the batch for the output of `map_batch`, without making samples first."""
        return self._finish_batch(self.layout.collate_columns(columns, selection))

    def _finish_batch(self, batch: Batch) -> Batch:
        """Override this to add what only a batch has, and the layout cannot express."""
        return batch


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


def require_field(selection: RecordSelection, key: str, *, mapper: str, holds: str) -> None:
    if key not in selection.shared_keys():
        raise DataError(
            f"{selection.dataset}: the {mapper} mapper needs records with {holds}. "
            "Name their column under `columns`, or use another mapper."
        )
