"""Fetchers for several datasets at once: joint loaders, and the pairs of architecture search."""

from dataclasses import dataclass
from typing import Any, Self

import msgspec

from catalog.core.rng import derive
from catalog.loading.base import FetchResult, Position
from catalog.loading.fetcher import BatchFetcher
from catalog.loading.state import State


@dataclass(frozen=True)
class JointFetcher:
    """Makes a dict with one batch of each dataset. The longest dataset sets the epoch's length.

    In training, a shorter dataset starts its own next epoch when it ends. In evaluation it drops
    out of the dict instead, so that no record counts twice.
    """

    members: dict[str, BatchFetcher]

    @property
    def records(self) -> dict[str, Any]:
        return {key: member.records for key, member in self.members.items()}

    @property
    def mapper(self) -> dict[str, Any]:
        return {key: member.mapper for key, member in self.members.items()}

    @property
    def batch_size(self) -> dict[str, int]:
        return {key: member.batch_size for key, member in self.members.items()}

    @property
    def steps(self) -> int:
        return max(member.steps for member in self.members.values())

    def __call__(self, position: Position) -> FetchResult:
        steps_so_far = position.epoch * self.steps + position.step
        results = {}
        for key, member in self.members.items():
            if member.sampler.train:
                results[key] = member(Position(*divmod(steps_so_far, member.steps)))
            elif position.step < member.steps:
                results[key] = member(position)
        replaced = [error for own in results.values() for error in own.replaced]
        return FetchResult({key: own.batch for key, own in results.items()}, replaced)

    def first_state(self) -> State:
        return _joint_state({key: member.first_state() for key, member in self.members.items()})

    def require_not_overwritten(self) -> None:
        for member in self.members.values():
            member.require_not_overwritten()

    def with_seed(self, seed: int) -> Self:
        members: dict[str, BatchFetcher] = {}
        for key, member in self.members.items():
            # Members share the seed, so each gets the batches that it would get alone. A dataset
            # that is listed twice needs a second seed, or both keys would hold the same batch.
            is_repeat = any(member.records.name == other.records.name for other in members.values())
            members[key] = member.with_seed(derive(seed, key) if is_repeat else seed)
        return type(self)(members)


def _joint_state(states: dict[str, State]) -> State:
    """Merge the datasets' states into one. Fields that vary by dataset become dicts by key."""
    fields = ("records", "fingerprint", "global_batch")
    by_key = {field: {k: getattr(own, field) for k, own in states.items()} for field in fields}
    name = " + ".join(own.dataset for own in states.values())
    return msgspec.structs.replace(next(iter(states.values())), dataset=name, **by_key)


@dataclass(frozen=True)
class SearchFetcher:
    """Pairs each training record with a validation record, for architecture search.

    Training records come in their sampler's order. Each one's random key picks its validation
    record, so validation records are drawn with replacement.
    """

    train: BatchFetcher
    valid: BatchFetcher

    @property
    def records(self) -> Any:
        return self.train.records

    @property
    def mapper(self) -> Any:
        return self.train.mapper

    @property
    def batch_size(self) -> int:
        return self.train.batch_size

    @property
    def steps(self) -> int:
        return self.train.steps

    def __call__(self, position: Position) -> FetchResult:
        indices, rng = self.train.sampler.batch(*position)
        partners = rng.fork("partner").integers(len(self.valid.records))[:, 0]
        own = self.train.fetch(indices, rng)
        other = self.valid.fetch(partners, rng.fork("valid"))
        if self.train.collate:
            return FetchResult(_paired(own.batch, other.batch), own.replaced + other.replaced)
        return FetchResult([*map(_paired, own.batch, other.batch)], own.replaced + other.replaced)

    def first_state(self) -> State:
        return _joint_state({"train": self.train.first_state(), "valid": self.valid.first_state()})

    def require_not_overwritten(self) -> None:
        self.train.require_not_overwritten()
        self.valid.require_not_overwritten()

    def with_seed(self, seed: int) -> Self:
        return type(self)(self.train.with_seed(seed), self.valid)


def _paired(own: dict[str, Any], other: dict[str, Any]) -> dict[str, Any]:
    return own | {f"valid_{k}": v for k, v in other.items() if k not in ("height", "width")}
