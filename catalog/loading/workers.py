"""Runs a job on threads or processes, and lands its batches on the device."""

from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import AbstractContextManager, closing, nullcontext
from dataclasses import dataclass
from functools import partial
from itertools import chain, groupby, islice
from operator import call

import torch

from catalog.loading.base import Fetcher, FetchResult, Position
from catalog.loading.transfer import Sent, Transfer
from catalog.parallel.threads import prefetch
from catalog.parallel.worker_processes import worker_processes


@dataclass(frozen=True, kw_only=True)
class Workers:
    count: int
    processes: bool
    start_method: str | None
    prefetch: int  #: Batches that are in work or waiting.
    timeout: float | None  #: Seconds that the loop waits for one batch.
    device: torch.device

    def run(
        self, job: Fetcher, steps: Iterable[Position], name: str
    ) -> Generator[tuple[Position, FetchResult], None, None]:
        """Each step with its batch, in order. Closing the generator ends every worker."""
        transfer, steps = Transfer(self.device), self._checking_files(job, steps, name)
        steps = chain([*islice(steps, 1)], steps)  # The first check comes before any process.
        with self._maker(job, name) as make:

            def work(step: Position) -> tuple[Position, Sent]:
                return step, transfer.send(partial(make, step))

            results = prefetch(
                work,
                steps,
                threads=self.count,
                ahead=self.prefetch,
                timeout=self.timeout,
                dataset=name,
            )
            with closing(results):
                for step, sent in results:
                    yield step, transfer.receive(sent)

    def _checking_files(
        self, job: Fetcher, steps: Iterable[Position], name: str
    ) -> Iterator[Position]:
        """Before each epoch, and on a thread, since looking at files can hang too."""
        for _, own in groupby(steps, lambda step: step.epoch):
            check, threads = [job.require_not_overwritten], min(self.count, 1)
            list(
                prefetch(call, check, threads=threads, ahead=1, timeout=self.timeout, dataset=name)
            )
            yield from own

    def _maker(
        self, job: Fetcher, name: str
    ) -> AbstractContextManager[Callable[[Position], FetchResult]]:
        if self.processes and self.count:
            return worker_processes(job, name, self.count, self.start_method)
        return nullcontext(job)
