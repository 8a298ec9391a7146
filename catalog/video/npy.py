"""Views .npy data in place. `numpy.load` spends longer on a header than we do on a clip."""

import errno
import io
import math
import mmap
import os
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Features = NDArray[Any]

_MAGIC = np.lib.format.MAGIC_PREFIX
_LONGEST_HEADER = 10_000  # NumPy reads none that is longer.
_WIDEST = 2**20  # A file without frames could claim any width, and the batch would take it.


class _Layout(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    is_fortran: bool


def map_features(path: str) -> Features:
    """Only the frames that are used get read. The mapping ends with the array."""
    descriptor = os.open(path, os.O_RDONLY)  # `open` would add a third to the time.
    try:
        return view_features(mmap.mmap(descriptor, 0, access=mmap.ACCESS_READ))
    except OSError:
        if Path(path).is_dir():  # Opening one succeeds, and only mapping it fails.
            raise OSError(errno.EISDIR, os.strerror(errno.EISDIR), path) from None
        raise
    finally:
        os.close(descriptor)


def view_features(data: mmap.mmap | memoryview) -> Features:
    """`[frames, D]`, in the stored number type. Raises ValueError for any other content."""
    start = bytes(data[:12])
    if len(start) < 12 or not start.startswith(_MAGIC):
        raise ValueError("it is not a .npy file")
    size_end = 10 if start[6] == 1 else 12  # Later versions give the header's size four bytes.
    offset = size_end + int.from_bytes(start[8:size_end], "little")
    shape, dtype, is_fortran = _layout(bytes(data[: min(offset, _LONGEST_HEADER)]))
    if len(data) < offset + math.prod(shape) * dtype.itemsize:
        raise ValueError(f"it is cut short of its {shape[0]} frames")
    return np.ndarray(shape, dtype, data, offset, order="F" if is_fortran else "C")


@lru_cache(maxsize=4096)
def _layout(header: bytes) -> _Layout:
    """The headers of a dataset differ only in the number of frames, so most are known."""
    formats = np.lib.format
    read = formats.read_array_header_1_0 if header[6] == 1 else formats.read_array_header_2_0
    try:
        shape, is_fortran, dtype = read(io.BytesIO(header[8:]))
    except Exception:  # It is parsed as a Python literal, and that can raise nearly anything.
        raise ValueError("its header is damaged") from None
    if dtype.kind not in "fiu":
        raise ValueError(f"it holds values of the type {dtype}, not real numbers")
    if len(shape) != 2 or shape[0] < 0 or not 0 < shape[1] <= _WIDEST:
        raise ValueError(f"its shape is {list(shape)}, not [frames, D]")
    return _Layout(tuple(map(int, shape)), dtype, is_fortran)
