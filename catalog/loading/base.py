"""What a loader needs of whatever makes its batches."""

from typing import Any, NamedTuple, Protocol, Self

from catalog.core.errors import BadRecordError
from catalog.loading.state import State


class Position(NamedTuple):
    epoch: int
    step: int


class FetchResult(NamedTuple):
    batch: Any
    replaced: list[BadRecordError]


class Fetcher(Protocol):
    """Keeps no state, so any worker can make any batch."""

    @property
    def records(self) -> Any: ...
    @property
    def mapper(self) -> Any: ...
    @property
    def batch_size(self) -> Any: ...
    @property
    def steps(self) -> int: ...

    def __call__(self, step: Position) -> FetchResult: ...

    def first_state(self) -> State:
        """The state of a loader that has delivered nothing yet."""

    def require_not_overwritten(self) -> None:
        """Raise if a mapped file was written to. Reading past its new end would be fatal."""

    def with_seed(self, seed: int) -> Self: ...
