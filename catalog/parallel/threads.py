"""Runs tasks ahead of their consumer, on threads, and delivers the results in order."""

import math
import queue
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future
from contextlib import suppress
from functools import cache, partial
from itertools import islice
from typing import Any, TypeVar

import torch
from threadpoolctl import ThreadpoolController

from catalog.core.cancellation import CancelEvent, Cancelled, CancelToken, raise_if_cancelled
from catalog.core.errors import DataError

_Task = TypeVar("_Task")
_Result = TypeVar("_Result")
_Orders = queue.SimpleQueue[tuple[Callable[[], Any], Future[Any], CancelToken] | None]

#: How long stopped threads get to reach a checkpoint. One that is stuck is then left behind.
_GRACE_SECONDS = 10.0


def prefetch(
    work: Callable[[_Task], _Result],
    tasks: Iterable[_Task],
    *,
    threads: int,
    ahead: int,
    timeout: float | None = None,
    dataset: str = "catalog",
) -> Generator[_Result, None, None]:
    """`map(work, tasks)`, at most `ahead` tasks early. Closing it ends every thread.

    Waiting more than `timeout` seconds for one result is an error. That needs threads.
    """
    tasks = iter(tasks)
    if not threads:
        yield from map(work, tasks)
        return

    patience = timeout or math.inf
    pool = _Pool(threads, grace=min(patience, _GRACE_SECONDS))
    pending: deque[tuple[Future[_Result], CancelToken]] = deque()
    try:
        pending.extend(pool.submit(partial(work, task)) for task in islice(tasks, ahead))
        while pending:
            _wait(*pending[0], patience, dataset)
            pending.extend(pool.submit(partial(work, task)) for task in islice(tasks, 1))
            yield pending.popleft()[0].result()
    finally:
        pending.clear()  # An error's traceback would keep these batches alive.
        pool.close()


def _wait(future: Future[Any], watch: CancelToken, timeout: float, dataset: str) -> None:
    # Waits are counted, and not read off the clock, which runs on while a job is suspended.
    waited, tick = 0.0, min(timeout / 4, 1.0)
    while waited < timeout:
        with suppress(TimeoutError):
            future.exception(tick)
            return
        waited += tick
    raise DataError(
        f"{watch.latest() or dataset}: reading has not finished after {timeout:g} s. "
        "Check that the storage answers. If the work is only slow, raise `timeout`."
    )


class _Pool:
    """ThreadPoolExecutor would wait for a hung read for ever, even when the program exits."""

    def __init__(self, count: int, grace: float) -> None:
        self._stop, self._orders = CancelEvent(), _Orders()
        serve = partial(_serve, self._orders, _openmp())
        threads = [threading.Thread(None, serve, f"catalog_{n}", daemon=True) for n in range(count)]
        # It also runs at exit: a daemon thread that is then inside torch would abort the process.
        self.close = weakref.finalize(self, _end, threads, self._stop, self._orders, grace)
        for thread in threads:
            thread.start()

    def submit(self, call: Callable[[], _Result]) -> tuple[Future[_Result], CancelToken]:
        future, watch = Future[_Result](), CancelToken(self._stop)
        self._orders.put((call, future, watch))
        return future, watch


def _end(
    threads: list[threading.Thread], stop: threading.Event, orders: _Orders, grace: float
) -> None:
    stop.set()
    for _ in threads:
        orders.put(None)
    deadline = time.monotonic() + grace
    for thread in threads:
        # The garbage collector may close us on one of the workers, which cannot wait for itself.
        if thread.is_alive() and thread is not threading.current_thread():
            thread.join(deadline - time.monotonic())


@cache
def _openmp() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="openmp")


def _serve(orders: _Orders, openmp: ThreadpoolController) -> None:
    # Otherwise each worker starts a team of threads, one a core. OpenMP's limit belongs to the
    # calling thread, whereas torch.set_num_threads would reach the trainer's threads too.
    torch.get_num_threads()  # torch sets its own limit on a thread's first call.
    openmp.limit(limits=1)
    while order := orders.get():
        _fulfil(*order)
        del order  # Or an idle thread would keep a delivered batch alive.


def _fulfil(call: Callable[[], Any], future: Future[Any], watch: CancelToken) -> None:
    watch.attach()
    try:
        raise_if_cancelled()
        future.set_result(call())
    except Cancelled:
        future.cancel()
    except BaseException as error:
        future.set_exception(error)
    watch.latest = str
