"""Lets the owner of a worker thread stop it, and learn what it is stuck on."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

#: Seconds to wait for one task. Below NCCL's ten minutes, so that the error names the file.
TIMEOUT = 300

_thread = threading.local()


class Stopped(BaseException):
    """Unwinds a worker. Not an Exception, so that no handler takes it for a bad record."""


class StopEvent(threading.Event):
    """An event that native code can poll without the GIL, through `flag`."""

    def __init__(self) -> None:
        super().__init__()
        self.flag = bytearray(1)

    def set(self) -> None:
        super().set()
        self.flag[0] = 1


@dataclass
class Watch:
    """What one task and its owner share."""

    stop: StopEvent
    #: Names the record that was begun last. A function, since the name is seldom needed.
    latest: Callable[[], str] = str

    def attach(self) -> None:
        """Make `checkpoint` and `pause` in the calling thread obey this."""
        _thread.watch = self


def checkpoint(beginning: Callable[[], str] | None = None) -> None:
    """Call between slow pieces of work, with what names the next one."""
    if watch := getattr(_thread, "watch", None):
        if watch.stop.is_set():
            raise Stopped
        if beginning:
            watch.latest = beginning


def stop_flag() -> bytearray:
    """A byte that becomes 1 once the calling thread's work is to stop."""
    watch = getattr(_thread, "watch", None)
    return watch.stop.flag if watch else bytearray(1)


def pause(seconds: float) -> None:
    """Sleep, unless the work is stopped meanwhile."""
    watch = getattr(_thread, "watch", None)
    (watch.stop.wait if watch else time.sleep)(seconds)
    checkpoint()
