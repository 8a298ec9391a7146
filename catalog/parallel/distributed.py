"""This process's place among the ranks of torch.distributed, and the messages between them.

Everything passes through the main rank, by send and receive. gloo runs its collectives on threads
that free their tensors afterwards, which aborts a program that is by then exiting.
"""

import os
import pickle
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Any, NamedTuple, TypeVar
from weakref import WeakKeyDictionary

import torch
import torch.distributed as dist

from catalog.core.errors import CatalogError, ConfigError, picklable_error
from catalog.core.validation import require_count
from catalog.parallel.cores import usable_cores

_MAX_DEFAULT_WORKERS = 16  # Each holds a batch, so memory grows with them.


_Item = TypeVar("_Item")

_MAIN = 0
#: Ranks wait for the slowest one and for the scoring. A dead rank needs no waiting.
_TIMEOUT = timedelta(hours=2)
#: Items in one message. Pickling makes copies, so whole shares would double the memory.
_CHUNK_ITEMS = 1024

_groups: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()


class Launch(NamedTuple):
    """What torchrun's variables say about this process. They need no process group."""

    rank: int
    world_size: int
    local_rank: int


def launch_variables() -> Launch:
    return Launch(
        rank=int(os.environ.get("RANK", 0)),
        world_size=int(os.environ.get("WORLD_SIZE", 1)),
        local_rank=int(os.environ.get("LOCAL_RANK", 0)),
    )


@contextmanager
def process_group() -> Iterator[None]:
    """Join the ranks that torchrun has started, if any, for messages on the CPU."""
    if launch_variables().world_size == 1:
        yield
        return
    try:
        dist.init_process_group("gloo")
    except ValueError as error:
        raise ConfigError(f"{error}. Start ranks with torchrun, or unset WORLD_SIZE.") from None
    try:
        yield
    finally:
        dist.destroy_process_group()


def has_process_group() -> bool:
    return dist.is_available() and dist.is_initialized()


def rank_and_world_size(rank: int | None, world_size: int | None) -> tuple[int, int]:
    """The rank and world size that are given, else those of torch.distributed, else 0 and 1."""
    joined = has_process_group()
    if world_size is None:
        world_size = dist.get_world_size() if joined else 1
    world_size = require_count("world_size", world_size, 1)
    if rank is None:
        rank = dist.get_rank() if joined and world_size > 1 else 0
    rank = require_count("rank", rank, 0)
    if rank >= world_size:
        raise ConfigError(f"rank is {rank}, but must be below world_size, which is {world_size}.")
    return rank, world_size


def default_workers() -> int:
    return max(1, min(usable_cores() // _local_ranks(), _MAX_DEFAULT_WORKERS))


def _local_ranks() -> int:
    if ranks := os.environ.get("LOCAL_WORLD_SIZE"):  # Set by torchrun.
        return int(ranks)
    _, world_size = rank_and_world_size(None, None)
    # detectron2's launcher sets no variable, but starts one rank a GPU.
    return (
        world_size if world_size == 1 else min(world_size, torch.cuda.device_count() or world_size)
    )


class _LostRankError(CatalogError):
    """Another rank has ended, or has not answered for hours."""


class Ranks:
    """All processes of torch.distributed, or this one alone. All must call the same methods."""

    def __init__(self, dataset: str, distributed: bool = True) -> None:
        self._dataset = dataset
        self.rank, self.count = rank_and_world_size(None, None) if distributed else (_MAIN, 1)

    @property
    def is_main(self) -> bool:
        return self.rank == _MAIN

    @contextmanager
    def together(self) -> Iterator[None]:
        """A block that fails on every rank if it fails on one."""
        if self.count > 1:
            with self._reporting_loss("a rank"):
                _group()  # Made first, since making it waits for ranks that may die in the block.
        try:
            yield
        except Exception as error:
            with suppress(_LostRankError):
                self._first_failure(picklable_error(error, f"on rank {self.rank}"))
            raise
        if (failure := self._first_failure(None)) is not None:
            raise failure

    def gather(self, items: list[_Item]) -> list[_Item]:
        """On the main rank, every rank's items in the order of the ranks. Elsewhere, none."""
        if not self.is_main:
            for start in range(0, len(items), _CHUNK_ITEMS):
                self._send(items[start : start + _CHUNK_ITEMS], _MAIN)
            self._send([], _MAIN)
        gathered, lost = list(items) if self.is_main else [], None
        for sender in self._peers():
            try:
                while chunk := self._receive(sender):
                    gathered += chunk
            except _LostRankError as error:  # The others are still sending.
                lost = error
        if (failure := self._broadcast(lost)) is not None:
            raise failure
        return gathered

    def share(self, value: _Item) -> _Item:
        """The main rank's `value`."""
        if self.count == 1:
            return value
        with self.together():
            pickled = pickle.dumps(value) if self.is_main else b""
        shared: _Item = pickle.loads(self._broadcast(pickled))
        return shared

    def _first_failure(self, own: Exception | None) -> Exception | None:
        if not self.is_main:
            self._send(own, _MAIN)
        failures = [own]
        for sender in self._peers():
            try:
                failures.append(self._receive(sender))
            except _LostRankError as error:
                failures.append(error)
        return self._broadcast(next((one for one in failures if one is not None), None))

    def _broadcast(self, value: _Item) -> _Item:
        """The main rank's `value`, on every rank that is left."""
        for receiver in self._peers():
            with suppress(_LostRankError):
                self._send(value, receiver)
        return value if self.is_main else self._receive(_MAIN)

    def _peers(self) -> range:
        return range(1, self.count if self.is_main else 0)

    def _send(self, value: object, receiver: int) -> None:
        with self._reporting_loss(f"rank {receiver}"):
            dist.send_object_list([value], dst=receiver, group=_group())

    def _receive(self, sender: int) -> Any:
        message = [None]
        with self._reporting_loss(f"rank {sender}"):
            dist.recv_object_list(message, src=sender, group=_group())
        return message[0]

    @contextmanager
    def _reporting_loss(self, whom: str) -> Iterator[None]:
        try:
            yield
        except RuntimeError as error:
            raise _LostRankError(
                f"{self._dataset}: {whom} has ended, or cannot be reached, so there is no "
                f"result. Its own output has the cause; a silent end means a kill. ({error})"
            ) from None


def _group() -> Any:
    """A gloo group of our own, whichever backend the job uses.

    NCCL would move objects through GPU memory and time out while the main rank scores. On a
    shared group, a failure's report could be taken for a message of the model's.
    """
    if (world := dist.group.WORLD) not in _groups:
        _groups[world] = dist.new_group(backend="gloo", timeout=_TIMEOUT)
    return _groups[world]
