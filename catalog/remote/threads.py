"""Runs requests side by side."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

_Item = TypeVar("_Item")


def for_each(
    items: Sequence[_Item],
    work: Callable[[_Item], None],
    workers: int,
    stop: threading.Event | None = None,
) -> None:
    """The first failure, or an interrupt, sets `stop` and is raised once all threads have ended."""
    stopped = stop or threading.Event()
    failures: list[Exception] = []
    # Threads share one iterator, since a future for each of a million images takes gigabytes.
    waiting = iter(items)

    def drain() -> None:
        for item in waiting:
            if stopped.is_set():
                return
            try:
                work(item)
            except Exception as error:
                failures.append(error)
                stopped.set()

    with ThreadPoolExecutor(workers, thread_name_prefix="catalog-fetch") as pool:
        try:
            for thread in [pool.submit(drain) for _ in items[:workers]]:
                thread.result()
        finally:
            stopped.set()
    if failures:
        raise failures[0]
