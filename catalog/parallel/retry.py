"""Outlasts the faults that a disk or a network file system gets over by itself."""

import errno
import logging
from collections.abc import Callable
from typing import TypeVar

from catalog.core.cancellation import cancellable_sleep
from catalog.core.errors import BadRecordError, DataError, machine_fault
from catalog.core.progress import printable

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
        except (OSError, DataError) as error:
            if not (fault := _passing_fault(error)):
                raise
            explained = error if isinstance(error, DataError) else machine_fault(name(), fault)
        if (seconds := next(pauses, None)) is None:
            # Outside the handler it has no context, so an enclosing `retrying` lets it pass.
            raise DataError(f"{explained} Tried {len(_PAUSES) + 1} times.") from fault
        _log.warning("%s. Trying again in %g s.", printable(f"{name()}: {fault}"), seconds)
        cancellable_sleep(seconds)


def _passing_fault(error: BaseException | None) -> OSError | None:
    """Also one that a reader has already explained."""
    while isinstance(error, DataError):
        if isinstance(error, BadRecordError):
            return None
        error = error.__context__
    if isinstance(error, TimeoutError | ConnectionError):
        return error
    return error if isinstance(error, OSError) and error.errno in _PASSING else None
