"""Lets a worker thread abandon a batch that nobody waits for any more."""

import threading

_thread = threading.local()


class Stopped(BaseException):
    """Unwinds a worker. Not an Exception, so that no handler takes it for a bad record."""


def watch(stop: threading.Event) -> None:
    """Make `checkpoint` in the calling thread obey `stop`."""
    _thread.stop = stop


def is_watching(stop: threading.Event) -> bool:
    return getattr(_thread, "stop", None) is stop


def checkpoint() -> None:
    """Call between slow pieces of work."""
    stop = getattr(_thread, "stop", None)
    if stop is not None and stop.is_set():
        raise Stopped
