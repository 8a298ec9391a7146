"""Several datasets that advance together, with a dict of batches at each step."""

from dataclasses import dataclass
from typing import Any, Self

import msgspec

from catalog.loading.job import Job
from catalog.loading.state import State
from catalog.loading.work import Made, Step
from catalog.rng import derive


@dataclass(frozen=True)
class JointWork:
    """An epoch lasts as long as the longest member's.

    In training, shorter members run on through their own epochs. In evaluation they drop out of
    the dict once they have ended, so that no record counts twice.
    """

    jobs: dict[str, Job]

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

    def __call__(self, step: Step) -> Made:
        made = {}
        for key, job in self.jobs.items():
            if job.order.train:
                made[key] = job(Step(*divmod(step.epoch * self.steps + step.step, job.steps)))
            elif step.step < job.steps:
                made[key] = job(step)
        replaced = [error for own in made.values() for error in own.replaced]
        return Made({key: own.batch for key, own in made.items()}, replaced)

    def first_state(self) -> State:
        return joint_state({key: job.first_state() for key, job in self.jobs.items()})

    def require_not_overwritten(self) -> None:
        for job in self.jobs.values():
            job.require_not_overwritten()

    def with_seed(self, seed: int) -> Self:
        jobs: dict[str, Job] = {}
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
