"""Architecture search's batches: each training record beside a validation record."""

from dataclasses import dataclass
from typing import Any, Self

from catalog.loading.job import Job
from catalog.loading.joint import joint_state
from catalog.loading.state import State
from catalog.loading.work import Made, Step


@dataclass(frozen=True)
class SearchWork:
    """The training half follows its order. The other is drawn with replacement, by its keys."""

    train: Job
    valid: Job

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

    def __call__(self, step: Step) -> Made:
        indices, rng = self.train.order.batch(*step)
        partners = rng.fork("partner").integers(len(self.valid.records))[:, 0]
        own, other = self.train.make(indices, rng), self.valid.make(partners, rng.fork("valid"))
        if self.train.collate:
            return Made(_paired(own.batch, other.batch), own.replaced + other.replaced)
        return Made([*map(_paired, own.batch, other.batch)], own.replaced + other.replaced)

    def first_state(self) -> State:
        return joint_state({"train": self.train.first_state(), "valid": self.valid.first_state()})

    def require_not_overwritten(self) -> None:
        self.train.require_not_overwritten()
        self.valid.require_not_overwritten()

    def with_seed(self, seed: int) -> Self:
        return type(self)(self.train.with_seed(seed), self.valid)


def _paired(own: dict[str, Any], other: dict[str, Any]) -> dict[str, Any]:
    return own | {f"valid_{k}": v for k, v in other.items() if k not in ("height", "width")}
