"""Runs a job on threads or processes, and lands its batches on the device."""

from collections.abc import Callable, Generator, Iterable
from contextlib import AbstractContextManager, closing, nullcontext
from dataclasses import dataclass
from functools import partial

import torch

from catalog.loading.processes import worker_processes
from catalog.loading.threads import prefetch
from catalog.loading.transfer import Sent, Transfer
from catalog.loading.work import Made, Step, Work


@dataclass(frozen=True, kw_only=True)
class Workers:
    count: int
    processes: bool
    start_method: str | None
    prefetch: int  #: Batches that are in work or waiting.
    timeout: float | None  #: Seconds that the loop waits for one batch.
    device: torch.device

    def run(
        self, job: Work, steps: Iterable[Step], name: str
    ) -> Generator[tuple[Step, Made], None, None]:
        """Each step with its batch, in order. Closing the generator ends every worker."""
        transfer = Transfer(self.device)
        with self._maker(job, name) as make:

            def work(step: Step) -> tuple[Step, Sent]:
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

    def _maker(self, job: Work, name: str) -> AbstractContextManager[Callable[[Step], Made]]:
        if self.processes and self.count:
            return worker_processes(job, name, self.count, self.start_method)
        return nullcontext(job)
