"""Brings mapped bytes into memory before Python looks at them.

A page fault waits for the disk with the GIL held, which would stop the trainer and every other
worker; and if the disk fails, it ends the process with SIGBUS.
"""

import ctypes
import errno
import mmap
import os

import pyarrow as pa

_POPULATE_READ = 22  # Linux 5.14 and later. Other systems refuse it, which does no harm.

_madvise = ctypes.CDLL(None, use_errno=True).madvise  # ctypes releases the GIL for a call.
_madvise.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int


def paged_in(mapped: pa.Buffer, offset: int, size: int) -> memoryview:
    """That part of `mapped`, not copied, once it has been read; or OSError."""
    part = mapped.slice(offset, size)
    slack = part.address % mmap.PAGESIZE
    span = part.address - slack, size + slack
    # The first call asks for just these pages, where a fault would read far around them.
    _madvise(*span, mmap.MADV_WILLNEED)
    if _madvise(*span, _POPULATE_READ) and ctypes.get_errno() == errno.EFAULT:
        raise OSError(errno.EIO, f"{os.strerror(errno.EIO)}, or the file was cut short")
    return memoryview(part).cast("B")
