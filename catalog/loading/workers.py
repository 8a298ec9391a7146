"""Runs a fetcher on threads or processes, and moves its batches to the device."""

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
    prefetch: int  #: How many batches may be in progress or finished but not yet delivered.
    timeout: float | None  #: Seconds that the loop waits for one batch.
    device: torch.device

    def run(
        self, fetcher: Fetcher, positions: Iterable[Position], name: str
    ) -> Generator[tuple[Position, FetchResult], None, None]:
        """Yield each position with its batch, in order. Closing the generator ends every worker."""
        transfer = Transfer(self.device)
        positions = self._with_file_checks(fetcher, positions, name)
        # Take the first position now, so that the file check runs before any worker process starts.
        first = list(islice(positions, 1))
        with self._start(fetcher, name) as fetch:

            def fetch_and_send(position: Position) -> tuple[Position, Sent]:
                return position, transfer.send(partial(fetch, position))

            results = prefetch(
                fetch_and_send,
                chain(first, positions),
                threads=self.count,
                ahead=self.prefetch,
                timeout=self.timeout,
                dataset=name,
            )
            with closing(results):
                for position, sent in results:
                    yield position, transfer.receive(sent)

    def _with_file_checks(
        self, fetcher: Fetcher, positions: Iterable[Position], name: str
    ) -> Iterator[Position]:
        """Yield `positions`, checking before each epoch that no mapped file was overwritten.

        The check runs on a thread with the timeout, since even `stat` can hang on a network mount.
        """
        checks = [fetcher.require_not_overwritten]
        threads = min(self.count, 1)
        for _, epoch in groupby(positions, lambda position: position.epoch):
            list(
                prefetch(call, checks, threads=threads, ahead=1, timeout=self.timeout, dataset=name)
            )
            yield from epoch

    def _start(
        self, fetcher: Fetcher, name: str
    ) -> AbstractContextManager[Callable[[Position], FetchResult]]:
        """Provide the function that makes a batch: `fetcher`, or a proxy to worker processes."""
        if self.processes and self.count:
            return worker_processes(fetcher, name, self.count, self.start_method)
        return nullcontext(fetcher)
