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
from multiprocessing.connection import Connection, wait
from multiprocessing.reduction import ForkingPickler
from typing import Any

import torch

from catalog.errors import CatalogError, ConfigError, portable
from catalog.loading.channel import pack, receive, send
from catalog.loading.work import Made, Step, Work
from catalog.stopping import StopEvent, Watch, checkpoint

_POLL_SECONDS = 0.05
_SOCKET_BUFFER = 4 << 20
_ANSWER_SECONDS = 5
_DYING_SECONDS = 30  # A read that hangs in the kernel can outlast even a kill.

_CAUSES = {
    -signal.SIGKILL: "That usually means too little memory: use fewer workers",
    -signal.SIGBUS: "A file was cut short while in use, or its disk has failed: check the files",
}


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
            try:
                worker = _Worker(job, dataset, start_method)
            except OSError as error:
                raise CatalogError(
                    f"{dataset}: cannot start a worker process: {error}. Use fewer workers."
                ) from error
            stack.callback(worker.close)
            idle.put(worker)
        yield make


class _Parcel:
    """A forked process inherits the job, and a spawned one gets it through its channel.

    multiprocessing would wait for ever to hand a large one to a process that has died.
    """

    def __init__(self, job: Work | None = None) -> None:
        self.job = job
        self.pickled = b""

    def __reduce__(self) -> tuple[Any, ...]:
        # Pickled now all the same: locks and shared values allow it only during a spawn.
        self.pickled = bytes(ForkingPickler.dumps(self.job))
        return _Parcel, ()


class _Worker:
    def __init__(self, job: Work, dataset: str, start_method: str | None) -> None:
        self._dataset, self._parcel = dataset, _Parcel(job)
        self._channel, theirs = socket.socketpair()
        theirs.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SOCKET_BUFFER)
        self._questions, asked = multiprocessing.Pipe()
        context: Any = multiprocessing.get_context(start_method)
        self._process = context.Process(
            target=_serve, args=(self._parcel, theirs, asked), daemon=True
        )
        try:
            with theirs, asked:
                self._process.start()
        except (pickle.PicklingError, AttributeError, TypeError) as error:
            self._channel.close()
            self._questions.close()
            raise ConfigError(
                f"{self._dataset}: the mapper cannot be sent to a worker process: {error}. "
                'Define it at the top level of a module, or pass start_method="fork".'
            ) from error

    def make(self, step: Step) -> Made:
        checkpoint(self._latest)
        pickled, self._parcel.pickled = self._parcel.pickled, b""
        try:
            send(self._channel, pack((step, pickled)))
            result: Made | Exception = receive(self._channel, self._wait)
        except (EOFError, ConnectionError):
            self._process.join(_ANSWER_SECONDS)
            code = self._process.exitcode
            cause = _CAUSES.get(code, "Run with workers=0 to see the cause")
            raise CatalogError(
                f"{self._dataset}: a worker process ended with code {code}. {cause}."
            ) from None
        if isinstance(result, Exception):
            raise result
        return result

    def close(self) -> None:
        # A worker holds nothing worth saving, and user code may ignore a gentler signal.
        self._process.kill()
        self._process.join(_DYING_SECONDS)
        self._channel.close()
        self._questions.close()

    def _latest(self) -> str:
        """The record that the process began last, if it can still say."""
        with suppress(EOFError, OSError):
            self._questions.send(None)
            if self._questions.poll(_ANSWER_SECONDS):
                return str(self._questions.recv())
        return ""

    def _wait(self) -> None:
        while not (ready := wait([self._channel, self._process.sentinel], _POLL_SECONDS)):
            checkpoint()
        if self._channel not in ready:
            raise EOFError


def _serve(parcel: _Parcel, channel: socket.socket, questions: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent, which then ends us.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # A fork inherits the trainer's handler.
    watch = Watch(StopEvent())
    watch.attach()
    threading.Thread(target=_attend_parent, args=(questions, watch), daemon=True).start()
    torch.set_num_threads(1)
    with suppress(EOFError, ConnectionError):
        while True:
            step, pickled = receive(channel, lambda: None)
            parcel.pickled = parcel.pickled or pickled
            try:
                parcel.job = parcel.job or pickle.loads(parcel.pickled)
                reply = pack(parcel.job(step))
            except Exception as error:
                reply = pack(portable(error, "in a worker process"))
            send(channel, reply)


def _attend_parent(questions: Connection, watch: Watch) -> None:
    """Tells the parent what we are reading, whenever it asks, and ends us when it ends."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    with suppress(EOFError, ConnectionError):
        while parent.sentinel not in wait([parent.sentinel, questions]):
            questions.recv()
            questions.send(watch.latest())
    os._exit(1)
