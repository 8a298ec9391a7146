"""The loader: where it stands in its epochs, and how it gets back there."""

import inspect
import logging
import weakref
from collections.abc import Generator, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any, Self

import msgspec

from catalog.core.errors import BadRecordError, CatalogError
from catalog.core.progress import printable
from catalog.core.validation import require_count
from catalog.loading.base import Fetcher, Position
from catalog.loading.state import read_state
from catalog.loading.workers import Workers

_log = logging.getLogger("catalog")
_Generators = weakref.WeakSet[Generator[Any, None, None]]


@dataclass(frozen=True, kw_only=True)
class LoaderConfig:
    work: Fetcher
    workers: Workers
    infinite: bool
    max_bad: int


class Loader:
    """Batches that depend only on the data, the options, the seed and the epoch.

    Workers live only while a `for` loop runs. Build one with `catalog.build_loader`.
    """

    def __init__(self, setup: LoaderConfig) -> None:
        self._setup = setup
        # Taken now, so that it describes the files that are mapped even if they are replaced.
        self._first = setup.work.first_state()
        self._next = Position(0, 0)
        self._epoch_was_set = False
        self._moves = self._loops = 0
        self._replaced = 0
        # Weak, so that leaving a loop drops the last reference and thereby ends the workers.
        self._iterators, self._runs = _Generators(), _Generators()

    @property
    def dataset(self) -> Any:
        """The records. In a joint loader, this and the next two are dicts."""
        return self._setup.work.records

    @property
    def mapper(self) -> Any:
        return self._setup.work.mapper

    @property
    def batch_size(self) -> Any:
        return self._setup.work.batch_size

    @property
    def epoch(self) -> int:
        """That of the running loop, or else of the next one."""
        is_running = any(inspect.getgeneratorstate(run) != inspect.GEN_CLOSED for run in self._runs)
        return (self._next if is_running else self._resumption()).epoch

    @property
    def bad_records(self) -> int:
        """How many records this process has replaced in the latest epoch."""
        return self._replaced

    def __len__(self) -> int:
        """This rank's batches in one whole epoch."""
        return self._setup.work.steps

    def __iter__(self) -> Iterator[Any]:
        """Training goes on from the last delivered batch; evaluation starts at the beginning."""
        if self._first.train:
            self._end_runs()
            self._loops += 1
        iterator = self._batches(self._loops)
        self._iterators.add(iterator)
        return iterator

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        """End any unfinished iterator and its workers. A later `for` starts new ones."""
        for iterator in list(self._iterators):
            iterator.close()

    def set_epoch(self, epoch: int) -> None:
        """Go to the start of `epoch`. If it is the current one, stay, so that a resume holds."""
        if (epoch := require_count("epoch", epoch, 0)) != self._next.epoch:
            self._move_to(Position(epoch, 0))
        self._epoch_was_set = True

    def state_dict(self) -> dict[str, Any]:
        """Counts delivered batches only, not those that workers have made ahead."""
        return msgspec.to_builtins(self._first) | self._next._asdict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Continue with the batch after `state`, under its seed, or raise StateError."""
        saved = read_state(state, self._first)
        if saved.seed != self._first.seed:
            _log.info("%s: continuing with the saved seed, %d", self._first.dataset, saved.seed)
            self._setup = replace(self._setup, work=self._setup.work.with_seed(saved.seed))
            self._first = msgspec.structs.replace(self._first, seed=saved.seed)
        # A last partial batch that fed fewer ranks may not exist for this many.
        self._move_to(Position(saved.epoch, min(saved.step, len(self)) if saved.train else 0))

    def _move_to(self, step: Position) -> None:
        """Iterators follow, since trainers make theirs before they load a checkpoint."""
        self._end_runs()
        self._next, self._replaced, self._epoch_was_set = step, 0, False
        self._moves += 1

    def _end_runs(self) -> None:
        for run in list(self._runs):
            run.close()

    def _batches(self, loop: int) -> Generator[Any, None, None]:
        moves = None
        while moves != self._moves and loop == self._loops:
            moves = self._moves
            self._runs.add(run := self._run())
            yield from run
        if loop != self._loops:
            raise CatalogError(
                f"{self._first.dataset}: a newer loop has taken over this training loader, which "
                "has one position. For a second loop, build a second loader."
            )

    def _resumption(self) -> Position:
        """Some trainers take len(loader) batches and never ask for the end of the epoch."""
        if self._first.train and self._next.step == len(self) and not self._epoch_was_set:
            return Position(self._next.epoch + 1, 0)
        return self._next

    def _run(self) -> Generator[Any, None, None]:
        setup, train = self._setup, self._first.train
        self._next = self._resumption()
        steps = _steps(self._next, len(self), setup.infinite)
        with closing(setup.workers.run(setup.work, steps, self._first.dataset)) as results:
            for step, (batch, replaced) in results:
                if train:
                    self._count(step, replaced)
                    self._next, self._epoch_was_set = Position(step.epoch, step.step + 1), False
                yield batch
        if train:
            self._next, self._epoch_was_set = Position(self._next.epoch + 1, 0), False

    def _count(self, step: Position, replaced: list[BadRecordError]) -> None:
        """Counted on delivery, so that the budget runs out at the same batch in every run."""
        before, budget = self._replaced if step.step else 0, self._setup.max_bad
        if before + len(replaced) > budget:
            raise replaced[budget - before].with_advice(
                f"That is more than max_bad={budget} in epoch {step.epoch}. "
                "Repair the data, or raise max_bad."
            )
        for number, error in enumerate(replaced, before + 1):
            problem = printable(error.with_advice(""))
            _log.warning("%s Replaced it (%d of %d).", problem, number, budget)
        self._replaced = before + len(replaced)


def _steps(first: Position, per_epoch: int, infinite: bool) -> Iterator[Position]:
    epoch, start = first
    while True:
        yield from (Position(epoch, step) for step in range(start, per_epoch))
        if not infinite or not per_epoch:
            return
        epoch, start = epoch + 1, 0
