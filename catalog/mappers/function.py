"""Lets any callable on a record serve as a mapper."""

import inspect
from collections.abc import Callable, Sequence

from catalog.mappers.base import Mapper
from catalog.mappers.collation import Batch, Sample
from catalog.storage.shard import Record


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
