"""Cooperative cancellation of worker threads, and a way to ask what a thread is reading."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

#: Default seconds to wait for one task. It is shorter than NCCL's ten minutes, so that a hung read
#: ends in our error, which names the file.
TIMEOUT = 300

_thread = threading.local()


class Cancelled(BaseException):
    """Raised in a cancelled worker. A BaseException, so it is never caught as a bad record."""


class CancelEvent(threading.Event):
    """An event that native code can poll without the GIL, through `flag`."""

    def __init__(self) -> None:
        super().__init__()
        self.flag = bytearray(1)

    def set(self) -> None:
        super().set()
        self.flag[0] = 1


@dataclass
class CancelToken:
    """Shared by a task and its caller, who can cancel the task and ask what it is reading."""

    stop: CancelEvent
    #: Returns the name of the record being read. A function, because only errors need the name.
    latest: Callable[[], str] = str

    def attach(self) -> None:
        """Make `raise_if_cancelled` and `cancellable_sleep` in this thread obey this token."""
        _thread.token = self


def raise_if_cancelled(describe: Callable[[], str] | None = None) -> None:
    """Raise `Cancelled` if this thread's task was cancelled. Call it between slow steps.

    `describe` returns the name of what is read next, for the error if that read hangs.
    """
    token = getattr(_thread, "token", None)
    if token:
        if token.stop.is_set():
            raise Cancelled
        if describe:
            token.latest = describe


def cancel_flag() -> bytearray:
    """A byte that becomes 1 when this thread's task is cancelled. Any thread may poll it."""
    token = getattr(_thread, "token", None)
    return token.stop.flag if token else bytearray(1)


def cancellable_sleep(seconds: float) -> None:
    """Sleep, but raise `Cancelled` as soon as this thread's task is cancelled."""
    token = getattr(_thread, "token", None)
    if token:
        token.stop.wait(seconds)
    else:
        time.sleep(seconds)
    raise_if_cancelled()
