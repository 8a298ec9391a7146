"""The functions of module.c. The caller keeps all memory behind an address alive.

A function with `statuses` releases the GIL, and sets one status after another: 0 for success.
It returns early, leaving the rest as they were, once the first byte of `stop` is not zero.
"""

from typing import Any

from numpy.typing import NDArray

INTERFACE: int
HAS_SIMD: int
LIBJPEG_TURBO: str

def page_in(files: NDArray[Any], statuses: NDArray[Any], stop: bytearray, /) -> None:
    """Read the mapped bytes whose addresses and sizes are in the `[2, N]` table `files`."""

def read_files(
    paths: bytes,
    memory: NDArray[Any],
    files: NDArray[Any],
    statuses: NDArray[Any],
    stop: bytearray,
    /,
) -> None:
    """Read files into `memory` until it is full, and fill `files`. Each path ends with a NUL."""

def read_headers(files: NDArray[Any], max_pixels: int, headers: NDArray[Any], /) -> None:
    """Fill the `[4, N]` table with kernel.h's `Header`, or with zeros where it is not sure."""

def render(
    tasks: NDArray[Any],
    output: int,
    shape: tuple[int, int, int],
    levels: bytes,
    bicubic: bool,
    oversampling: int,
    simd: bool,
    statuses: NDArray[Any],
    stop: bytearray,
    /,
) -> None:
    """Carry out a table of kernel.h's `Task`. The other arguments are those of its `Batch`."""

def search(table: NDArray[Any], /) -> None:
    """Carry out a `[4, N]` table of binary searches.

    Its rows are a sorted array's address, length and item size (4 or 8), and the wanted value.
    The first row becomes the last position whose item is not above the value, and the last row
    the value less that item.
    """

def scramble(keys: NDArray[Any], /) -> None:
    """`rng.scramble`, in place."""
