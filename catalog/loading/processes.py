"""Worker processes, for user code that holds the GIL. A loader thread drives each."""

import multiprocessing
import os
import pickle
import queue
import signal
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from multiprocessing.connection import wait
from typing import Any

import torch

from catalog.errors import CatalogError, ConfigError, portable
from catalog.loading.channel import pack, receive, send
from catalog.loading.work import Made, Step, Work
from catalog.stopping import checkpoint

_POLL_SECONDS = 0.05
_SOCKET_BUFFER = 4 << 20


@contextmanager
def worker_processes(
    job: Work, dataset: str, count: int, start_method: str | None
) -> Iterator[Callable[[Step], Made]]:
    """Yields a function that makes a batch in a free process. `count` threads may call it."""
    idle: queue.SimpleQueue[_Worker] = queue.SimpleQueue()

    def make(step: Step) -> Made:
        worker = idle.get()
        try:
            return worker.make(step)
        finally:
            idle.put(worker)

    with ExitStack() as stack:
        for _ in range(count):
            worker = _Worker(job, dataset, start_method)
            stack.callback(worker.close)
            idle.put(worker)
        yield make


class _Worker:
    def __init__(self, job: Work, dataset: str, start_method: str | None) -> None:
        self._dataset = dataset
        self._channel, theirs = socket.socketpair()
        theirs.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SOCKET_BUFFER)
        context: Any = multiprocessing.get_context(start_method)
        self._process = context.Process(target=_serve, args=(job, theirs), daemon=True)
        try:
            with theirs:
                self._process.start()
        except (pickle.PicklingError, AttributeError, TypeError) as error:
            self._channel.close()
            raise ConfigError(
                f"{self._dataset}: the mapper cannot be sent to a worker process: {error}. "
                'Define it at the top level of a module, or pass start_method="fork".'
            ) from error

    def make(self, step: Step) -> Made:
        try:
            send(self._channel, pack(step))
            result: Made | Exception = receive(self._channel, self._wait)
        except (EOFError, ConnectionError):
            self._process.join(1)
            raise CatalogError(
                f"{self._dataset}: a worker process ended with code {self._process.exitcode}. "
                "Code -9 usually means too little memory: use fewer workers. "
                "Otherwise run with workers=0 to see the cause."
            ) from None
        if isinstance(result, Exception):
            raise result
        return result

    def close(self) -> None:
        # A worker holds nothing worth saving, and user code may ignore a gentler signal.
        self._process.kill()
        self._process.join()
        self._channel.close()

    def _wait(self) -> None:
        while not (ready := wait([self._channel, self._process.sentinel], _POLL_SECONDS)):
            checkpoint()
        if self._channel not in ready:
            raise EOFError


def _serve(job: Work, channel: socket.socket) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent, which then ends us.
    threading.Thread(target=_die_with_parent, daemon=True).start()
    torch.set_num_threads(1)
    with suppress(EOFError, ConnectionError):
        while True:
            step = receive(channel, lambda: None)
            try:
                reply = pack(job(step))
            except Exception as error:
                reply = pack(portable(error, "in a worker process"))
            send(channel, reply)


def _die_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)
