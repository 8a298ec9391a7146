"""Runs requests side by side."""

import threading
from collections.abc import Callable, Sequence
from queue import SimpleQueue
from typing import TypeVar

_Item = TypeVar("_Item")


def for_each(
    items: Sequence[_Item],
    work: Callable[[_Item], None],
    workers: int,
    stop: threading.Event | None = None,
) -> None:
    """The first failure, or an interrupt, sets `stop` and is raised at once.

    The other threads are left to end by themselves, since a stalled request cannot be cancelled.
    """
    stopped = stop or threading.Event()
    outcomes: SimpleQueue[BaseException | None] = SimpleQueue()
    # Threads share one iterator, since a future for each of a million images takes gigabytes.
    waiting = iter(items)

    def drain() -> None:
        try:
            for item in waiting:
                if stopped.is_set():
                    break
                work(item)
            outcomes.put(None)
        except BaseException as error:
            outcomes.put(error)

    count = min(workers, len(items))
    try:
        for _ in range(count):
            threading.Thread(target=drain, name="catalog-fetch", daemon=True).start()
        for _ in range(count):
            if failure := outcomes.get():
                raise failure
    finally:
        stopped.set()
