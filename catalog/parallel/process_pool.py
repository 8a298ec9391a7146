"""Spreads the building of a table over fresh interpreters, for work that holds the GIL.

multiprocessing would either fork a process that has threads, or run the user's script again,
and it cannot start from one of torch's daemonic workers.
"""

import os
import subprocess
import sys
from collections import deque
from collections.abc import Callable, Generator, Iterable
from contextlib import ExitStack, suppress
from itertools import islice
from multiprocessing.connection import Connection, Pipe
from typing import Any, TypeVar

from catalog.core.errors import CatalogError, DataError
from catalog.parallel.cores import usable_cores

_Task = TypeVar("_Task")
_Result = TypeVar("_Result")

_MOST_PROCESSES = 16  # Each imports the package anew, so memory grows with them.


def process_count(items: int, least_each: int) -> int:
    """How many processes `items` keep busy, if `least_each` of them repay the start of one."""
    return min(items // least_each, usable_cores(), _MOST_PROCESSES)


def parallel_map(
    work: Callable[[_Task], _Result], tasks: Iterable[_Task], processes: int
) -> Generator[_Result, None, None]:
    """`map(work, tasks)`, in order, with one task in each process. Closing it ends them all.

    `work` is pickled once for each process, and must not come from `__main__`.
    """
    if processes < 2:
        yield from map(work, tasks)
        return
    tasks = iter(tasks)
    first_tasks = list(islice(tasks, processes))
    with ExitStack() as stack:
        workers = deque(stack.enter_context(_Worker()) for _ in first_tasks)
        for worker, task in zip(workers, first_tasks, strict=True):
            worker.send(work)
            worker.send(task)
        for task in tasks:
            result = workers[0].receive()
            workers[0].send(task)
            workers.rotate(-1)
            yield result
        for worker in workers:
            yield worker.receive()


class _Worker:
    def __init__(self) -> None:
        self._channel, theirs = Pipe()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
                start_new_session=True,  # Ctrl-C is for the parent, which then ends us.
            )

    def __enter__(self) -> "_Worker":
        return self

    def __exit__(self, *error: object) -> None:
        self._process.kill()
        self._process.wait()
        self._channel.close()

    def send(self, message: object) -> None:
        with suppress(ConnectionError):  # `receive` reports it.
            self._channel.send(message)

    def receive(self) -> Any:
        try:
            result = self._channel.recv()
        except (EOFError, ConnectionError):
            raise DataError(
                f"a process that helped to fill the cache ended with code {self._process.wait()}. "
                "Code -9 usually means too little memory; otherwise its error is on stderr."
            ) from None
        if isinstance(result, CatalogError):
            raise result
        return result


def _serve(channel: Connection) -> None:
    with suppress(EOFError, ConnectionError):  # The parent has gone.
        work = channel.recv()
        while True:
            task = channel.recv()
            try:
                channel.send(work(task))
            except CatalogError as error:
                channel.send(error)


if __name__ == "__main__":
    _serve(Connection(int(sys.argv[1])))
