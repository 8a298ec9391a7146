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
    """An epoch lasts as long as the longest member's.

    In training, shorter members run on through their own epochs. In evaluation they drop out of
    the dict once they have ended, so that no record counts twice.
    """

    jobs: dict[str, BatchFetcher]

    @property
    def records(self) -> dict[str, Any]:
        return {key: job.records for key, job in self.jobs.items()}

    @property
    def mapper(self) -> dict[str, Any]:
        return {key: job.mapper for key, job in self.jobs.items()}

    @property
    def batch_size(self) -> dict[str, int]:
        return {key: job.batch_size for key, job in self.jobs.items()}

    @property
    def steps(self) -> int:
        return max(job.steps for job in self.jobs.values())

    def __call__(self, step: Position) -> FetchResult:
        made = {}
        for key, job in self.jobs.items():
            if job.order.train:
                made[key] = job(Position(*divmod(step.epoch * self.steps + step.step, job.steps)))
            elif step.step < job.steps:
                made[key] = job(step)
        replaced = [error for own in made.values() for error in own.replaced]
        return FetchResult({key: own.batch for key, own in made.items()}, replaced)

    def first_state(self) -> State:
        return joint_state({key: job.first_state() for key, job in self.jobs.items()})

    def require_not_overwritten(self) -> None:
        for job in self.jobs.values():
            job.require_not_overwritten()

    def with_seed(self, seed: int) -> Self:
        jobs: dict[str, BatchFetcher] = {}
        for key, job in self.jobs.items():
            # Each member's batches are its own loader's, unless that would only repeat another.
            is_repeat = any(job.records.name == other.records.name for other in jobs.values())
            jobs[key] = job.with_seed(derive(seed, key) if is_repeat else seed)
        return type(self)(jobs)


def joint_state(states: dict[str, State]) -> State:
    fields = ("records", "fingerprint", "global_batch")
    by_key = {field: {k: getattr(own, field) for k, own in states.items()} for field in fields}
    name = " + ".join(own.dataset for own in states.values())
    return msgspec.structs.replace(next(iter(states.values())), dataset=name, **by_key)


@dataclass(frozen=True)
class SearchFetcher:
    """The training half follows its order. The other is drawn with replacement, by its keys."""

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

    def __call__(self, step: Position) -> FetchResult:
        indices, rng = self.train.order.batch(*step)
        partners = rng.fork("partner").integers(len(self.valid.records))[:, 0]
        own, other = self.train.make(indices, rng), self.valid.make(partners, rng.fork("valid"))
        if self.train.collate:
            return FetchResult(_paired(own.batch, other.batch), own.replaced + other.replaced)
        return FetchResult([*map(_paired, own.batch, other.batch)], own.replaced + other.replaced)

    def first_state(self) -> State:
        return joint_state({"train": self.train.first_state(), "valid": self.valid.first_state()})

    def require_not_overwritten(self) -> None:
        self.train.require_not_overwritten()
        self.valid.require_not_overwritten()

    def with_seed(self, seed: int) -> Self:
        return type(self)(self.train.with_seed(seed), self.valid)


def _paired(own: dict[str, Any], other: dict[str, Any]) -> dict[str, Any]:
    return own | {f"valid_{k}": v for k, v in other.items() if k not in ("height", "width")}
