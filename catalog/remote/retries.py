"""Tries a request again where that may help, and explains it when it fails for good."""

import errno
import time
from collections.abc import Callable
from typing import TypeVar

from catalog.errors import CatalogError, DataError
from catalog.remote.url import Url

PAUSES = (0.5, 1.0, 4.0)  #: Seconds before each further attempt.

_Result = TypeVar("_Result")
_LOCAL_FAULTS = (errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EFBIG)
_NAME_FAULTS = (errno.EEXIST, errno.EISDIR, errno.ENOTDIR, errno.ENAMETOOLONG)


class RefusedError(DataError):
    """The server denies access."""


def with_retries(url: Url, name: str, request: Callable[[], _Result]) -> _Result:
    """What `request` returns. It concerns the file or folder `name` below `url`."""
    pauses = iter(PAUSES)
    while True:
        try:
            return request()
        except CatalogError:
            raise
        except Exception as error:  # Each of fsspec's back ends has exceptions of its own.
            failure = _explain(url, name, error)
            if _is_final(error) or (pause := next(pauses, None)) is None:
                raise failure from None  # The cause may quote a signed URL.
        time.sleep(pause)


def _is_refusal(error: Exception) -> bool:
    is_remote = isinstance(error, PermissionError) and error.filename is None
    return is_remote or getattr(error, "status", None) in (401, 403)


def _is_final(error: Exception) -> bool:
    is_local = getattr(error, "errno", None) in _LOCAL_FAULTS + _NAME_FAULTS
    return is_local or _is_refusal(error)


def _explain(url: Url, name: str, error: Exception) -> DataError:
    cause = url.redact(str(error)).rstrip(".") or type(error).__name__
    if isinstance(error, TimeoutError):
        cause = "the server has stopped answering"
    elif isinstance(error, FileNotFoundError) and error.filename is None:
        cause = "it has gone since it was listed"
    start = f"cannot fetch {url.public(name)}: {cause}."
    if _is_refusal(error):
        return RefusedError(f"{start} Check your credentials, and that they may read and list it.")
    if getattr(error, "errno", None) in _LOCAL_FAULTS:
        return DataError(f"{start} CATALOG_CACHE must name a writable folder with free space.")
    if getattr(error, "errno", None) in _NAME_FAULTS:
        return DataError(f"{start} A local file cannot have this name. Rename it at the source.")
    return DataError(
        f"{start} Check the address, the connection and your credentials, and try again: whole "
        "files are kept. To use an earlier copy without checking it, set CATALOG_OFFLINE=1."
    )
