"""What the ranks of one evaluation tell each other: failures, predictions and metrics."""

import pickle
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import torch.distributed as dist

from catalog.errors import portable
from catalog.loading.machine import place_in_world

_Item = TypeVar("_Item")

#: Ranks wait for the slowest one and for the scoring. A dead rank is noticed at once.
_PATIENCE = timedelta(hours=2)
#: Items in one message. Pickling makes copies, so whole shares would double the memory.
_PARCEL = 1024
_groups: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()


class Ranks:
    """All processes of torch.distributed, or this one alone. All must call the same methods."""

    def __init__(self, distributed: bool = True) -> None:
        self.rank, self.count = place_in_world(None, None) if distributed else (0, 1)

    @property
    def is_main(self) -> bool:
        return self.rank == 0

    @contextmanager
    def together(self) -> Iterator[None]:
        """A block that fails on every rank if it fails on one."""
        try:
            yield
        except Exception as error:
            self._exchange(pickle.dumps(portable(error, f"on rank {self.rank}")))
            raise
        for failure in filter(None, self._exchange(None)):
            raise pickle.loads(failure)

    def gather(self, items: list[_Item]) -> list[_Item]:
        """On the main rank, every rank's items in the order of the ranks. Elsewhere, none."""
        counts = self._exchange(len(items))
        if not self.is_main:
            for start in range(0, len(items), _PARCEL):
                dist.send_object_list([items[start : start + _PARCEL]], dst=0, group=_group())
            return []
        gathered = list(items)
        for sender, count in enumerate(counts[1:], 1):
            for _ in range(0, count, _PARCEL):
                parcel: list[Any] = [None]
                dist.recv_object_list(parcel, src=sender, group=_group())
                gathered += parcel[0]
        return gathered

    def share(self, value: _Item) -> _Item:
        """The main rank's `value`."""
        if self.count == 1:
            return value
        with self.together():
            pickled = pickle.dumps(value) if self.is_main else None
        shared: _Item = pickle.loads(self._exchange(pickled)[0])
        return shared

    def _exchange(self, value: Any) -> list[Any]:
        values = [value] * self.count
        if self.count > 1:
            dist.all_gather_object(values, value, group=_group())
        return values


def _group() -> Any:
    """A gloo group of our own, whichever backend the job uses.

    NCCL would move objects through GPU memory and time out while the main rank scores. On a
    shared group, a failure's report could be taken for a message of the model's.
    """
    if (world := dist.group.WORLD) not in _groups:
        _groups[world] = dist.new_group(backend="gloo", timeout=_PATIENCE)
    return _groups[world]
