"""Outlasts the faults that a disk or a network file system gets over by itself."""

import errno
import logging
from collections.abc import Callable
from typing import TypeVar

from catalog.errors import machine_fault
from catalog.progress import printable
from catalog.stopping import pause

_Result = TypeVar("_Result")

_log = logging.getLogger("catalog")

_PAUSES = (0.05, 0.25, 1, 4, 15)  # Seconds.
_PASSING = {
    *(errno.EIO, errno.ESTALE, errno.EAGAIN, errno.EBUSY, errno.EMFILE, errno.ENFILE),
    *(errno.ENOTCONN, errno.EHOSTDOWN, errno.EHOSTUNREACH, errno.ENETDOWN, errno.ENETUNREACH),
}


def retrying(read: Callable[[], _Result], name: Callable[[], str]) -> _Result:
    """`read()`, again after each passing fault. One that lasts is a DataError; others propagate."""
    pauses = iter(_PAUSES)
    while True:
        try:
            return read()
        except OSError as error:
            if not (error.errno in _PASSING or isinstance(error, TimeoutError | ConnectionError)):
                raise
            if (seconds := next(pauses, None)) is None:
                raise machine_fault(name(), error, f" in {len(_PAUSES) + 1} tries") from error
            _log.warning("%s. Trying again in %g s.", printable(f"{name()}: {error}"), seconds)
        pause(seconds)
