"""Lets the owner of a worker thread stop it, and learn what it is stuck on."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

#: Seconds to wait for one task. Below NCCL's ten minutes, so that the error names the file.
TIMEOUT = 300

_thread = threading.local()


class Cancelled(BaseException):
    """Unwinds a worker. Not an Exception, so that no handler takes it for a bad record."""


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
    """What one task and its owner share."""

    stop: CancelEvent
    #: Names the record that was begun last. A function, since the name is seldom needed.
    latest: Callable[[], str] = str

    def attach(self) -> None:
        """Make `raise_if_cancelled` and `cancellable_sleep` in the calling thread obey this."""
        _thread.token = self


def raise_if_cancelled(describe: Callable[[], str] | None = None) -> None:
    """Call between slow pieces of work, with what names the next one."""
    if token := getattr(_thread, "token", None):
        if token.stop.is_set():
            raise Cancelled
        if describe:
            token.latest = describe


def cancel_flag() -> bytearray:
    """A byte that becomes 1 once the calling thread's work is to stop."""
    token = getattr(_thread, "token", None)
    return token.stop.flag if token else bytearray(1)


def cancellable_sleep(seconds: float) -> None:
    """Sleep, unless the work is stopped meanwhile."""
    token = getattr(_thread, "token", None)
    (token.stop.wait if token else time.sleep)(seconds)
    raise_if_cancelled()
