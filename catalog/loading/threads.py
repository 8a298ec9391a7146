"""Runs tasks ahead of their consumer, on threads, and delivers the results in order."""

import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from itertools import islice
from typing import TypeVar

import torch
from threadpoolctl import ThreadpoolController

from catalog.stopping import is_watching, watch

_Task = TypeVar("_Task")
_Result = TypeVar("_Result")


def prefetch(
    work: Callable[[_Task], _Result], tasks: Iterable[_Task], *, threads: int, ahead: int
) -> Generator[_Result, None, None]:
    """`map(work, tasks)`, at most `ahead` tasks early. Closing it ends every thread."""
    tasks = iter(tasks)
    if not threads:
        yield from map(work, tasks)
        return
    stop = threading.Event()
    pool = ThreadPoolExecutor(threads, "catalog", _prepare_thread, (stop, _openmp()))
    try:
        pending: deque[Future[_Result]] = deque(pool.submit(work, t) for t in islice(tasks, ahead))
        while pending:
            pending[0].result()
            pending.extend(pool.submit(work, task) for task in islice(tasks, 1))
            yield pending.popleft().result()
    finally:
        stop.set()
        # The garbage collector may close us on one of the workers, which cannot wait for itself.
        pool.shutdown(wait=not is_watching(stop), cancel_futures=True)


@cache
def _openmp() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="openmp")


def _prepare_thread(stop: threading.Event, openmp: ThreadpoolController) -> None:
    watch(stop)
    # Otherwise each worker starts a team of threads, one a core. OpenMP's limit belongs to the
    # calling thread, whereas torch.set_num_threads would reach the trainer's threads too.
    torch.get_num_threads()  # torch sets its own limit on a thread's first call.
    openmp.limit(limits=1)
