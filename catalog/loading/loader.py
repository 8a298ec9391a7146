"""The loader: where it stands in its epochs, and how it gets back there."""

import logging
import weakref
from collections.abc import Generator, Iterator, Mapping
from contextlib import closing
from dataclasses import replace
from typing import Any, Self

import msgspec

from catalog.errors import BadRecordError, require_count
from catalog.loading.job import Job, Step
from catalog.loading.state import State, read_state
from catalog.loading.workers import Workers
from catalog.mappers.base import Mapper
from catalog.progress import printable
from catalog.records import Records

_log = logging.getLogger("catalog")


class Loader:
    """Batches that depend only on the data, the options, the seed and the epoch.

    Workers live only while a `for` loop runs. Build one with `catalog.build_loader`.
    """

    def __init__(self, job: Job, workers: Workers, *, infinite: bool, max_bad: int) -> None:
        self._job = job
        self._workers = workers
        self._infinite = infinite
        self._max_bad = max_bad
        # Taken now, so that it describes the files that are mapped even if they are replaced.
        self._fingerprint = job.records.fingerprint()
        self._next = Step(0, 0)
        self._epoch_was_set = False
        self._replaced = 0
        # Weak, so that leaving a loop drops the last reference and thereby ends the workers.
        self._iterators: weakref.WeakSet[Generator[Any, None, None]] = weakref.WeakSet()

    @property
    def dataset(self) -> Records:
        return self._job.records

    @property
    def mapper(self) -> Mapper:
        return self._job.mapper

    @property
    def batch_size(self) -> int:
        return self._job.order.batch_size

    @property
    def epoch(self) -> int:
        return self._next.epoch

    @property
    def bad_records(self) -> int:
        """How many records this process has replaced in the latest epoch."""
        return self._replaced

    def __len__(self) -> int:
        """This rank's batches in one whole epoch."""
        return self._job.order.steps

    def __iter__(self) -> Iterator[Any]:
        """Training goes on from the last delivered batch; evaluation starts at the beginning."""
        if self._job.order.train:
            self.close()  # Two loops cannot share one position.
        iterator = self._batches()
        self._iterators.add(iterator)
        return iterator

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        """End the workers of any unfinished iterator. A later `for` starts new ones."""
        for iterator in list(self._iterators):
            iterator.close()

    def set_epoch(self, epoch: int) -> None:
        """Go to the start of `epoch`. If it is the current one, stay, so that a resume holds."""
        if (epoch := require_count("epoch", epoch, 0)) != self.epoch:
            self._move_to(Step(epoch, 0))
        self._epoch_was_set = True

    def state_dict(self) -> dict[str, Any]:
        """Counts delivered batches only, not those that workers have made ahead."""
        return msgspec.structs.asdict(self._state())

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Continue with the batch after `state`, under its seed, or raise StateError."""
        saved = read_state(state, self._state())
        if saved.seed != self._job.order.seed:
            _log.info("%s: continuing with the saved seed, %d", self.dataset.name, saved.seed)
            self._job = replace(self._job, order=replace(self._job.order, seed=saved.seed))
        # A last partial batch that fed fewer ranks may not exist for this many.
        self._move_to(Step(saved.epoch, min(saved.step, len(self))))

    def _move_to(self, step: Step) -> None:
        self.close()
        self._next, self._replaced, self._epoch_was_set = step, 0, False

    def _state(self) -> State:
        order = self._job.order
        return State(
            dataset=self.dataset.name,
            records=order.size,
            fingerprint=self._fingerprint,
            global_batch=order.global_batch,
            train=order.train,
            shuffle=order.shuffle,
            drop_last=order.drop_last,
            seed=order.seed,
            epoch=self._next.epoch,
            step=self._next.step,
        )

    def _batches(self) -> Generator[Any, None, None]:
        train = self._job.order.train
        # Some trainers take len(loader) batches and never ask for the end of the epoch.
        if train and self._next.step == len(self) and not self._epoch_was_set:
            self._next = Step(self.epoch + 1, 0)
        with closing(self._workers.run(self._job, self._steps(self._next))) as results:
            for step, (batch, replaced) in results:
                if train:
                    self._count(step, replaced)
                    self._next, self._epoch_was_set = Step(step.epoch, step.step + 1), False
                yield batch
        if train:
            self._next, self._epoch_was_set = Step(self.epoch + 1, 0), False

    def _steps(self, first: Step) -> Iterator[Step]:
        epoch, start = first
        while True:
            yield from (Step(epoch, step) for step in range(start, len(self)))
            if not self._infinite or not len(self):
                return
            epoch, start = epoch + 1, 0

    def _count(self, step: Step, replaced: list[BadRecordError]) -> None:
        """Counted on delivery, so that the budget runs out at the same batch in every run."""
        before = self._replaced if step.step else 0
        if before + len(replaced) > self._max_bad:
            raise replaced[self._max_bad - before].with_advice(
                f"That is more than max_bad={self._max_bad} in epoch {step.epoch}. "
                "Repair the data, or raise max_bad."
            )
        for number, error in enumerate(replaced, before + 1):
            _log.warning("%s Replaced it (%d of %d).", printable(error), number, self._max_bad)
        self._replaced = before + len(replaced)
