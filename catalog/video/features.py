"""Memory-maps a video's precomputed features, and copies out the clips that make a sample."""

import errno
import io
import math
import mmap
import operator
import os
from collections.abc import Iterator, Mapping
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from catalog.core.errors import DataError
from catalog.records.selection import RecordSelection

Features = NDArray[Any]

FIELDS = ("start", "end", "caption_indexes")  #: The fields of a record that describe its clips.

_MAGIC = np.lib.format.MAGIC_PREFIX
_MAX_HEADER_BYTES = 10_000  # NumPy's own limit.
_MAX_WIDTH = 2**20  # Caps the feature width, or a zero-frame file could demand a huge batch.


class _Layout(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    is_fortran: bool


def map_features(path: str) -> Features:
    """Memory-map a .npy file, so that only the frames in use are read. The array owns the map."""
    descriptor = os.open(path, os.O_RDONLY)  # The built-in `open` would make this a third slower.
    try:
        return view_features(mmap.mmap(descriptor, 0, access=mmap.ACCESS_READ))
    except OSError:
        if Path(path).is_dir():  # A folder opens, and then fails to map with an unclear error.
            raise OSError(errno.EISDIR, os.strerror(errno.EISDIR), path) from None
        raise
    finally:
        os.close(descriptor)


def view_features(data: mmap.mmap | memoryview) -> Features:
    """View .npy bytes as `[frames, D]` without copying. Raises ValueError for other content."""
    start = bytes(data[:12])
    if len(start) < 12 or not start.startswith(_MAGIC):
        raise ValueError("it is not a .npy file")
    size_end = 10 if start[6] == 1 else 12  # The size field has 2 bytes in version 1, else 4.
    offset = size_end + int.from_bytes(start[8:size_end], "little")
    shape, dtype, is_fortran = _layout(bytes(data[: min(offset, _MAX_HEADER_BYTES)]))
    if len(data) < offset + math.prod(shape) * dtype.itemsize:
        raise ValueError(f"it is cut short of its {shape[0]} frames")
    return np.ndarray(shape, dtype, data, offset, order="F" if is_fortran else "C")


@lru_cache(maxsize=4096)
def _layout(header: bytes) -> _Layout:
    """Parse a .npy header. Cached, since a dataset's headers differ only in the frame count."""
    formats = np.lib.format
    read = formats.read_array_header_1_0 if header[6] == 1 else formats.read_array_header_2_0
    try:
        shape, is_fortran, dtype = read(io.BytesIO(header[8:]))
    except Exception:  # NumPy parses the header as a Python literal, which can raise anything.
        raise ValueError("its header is damaged") from None
    if dtype.kind not in "fiu":
        raise ValueError(f"it holds values of the type {dtype}, not real numbers")
    if len(shape) != 2 or shape[0] < 0 or not 0 < shape[1] <= _MAX_WIDTH:
        raise ValueError(f"its shape is {list(shape)}, not [frames, D]")
    return _Layout(tuple(map(int, shape)), dtype, is_fortran)


class Clips(NamedTuple):
    #: Half-open ranges of frames, in the order of use. An end of None means the video's end.
    ranges: list[tuple[int, int | None]]
    #: The captions to join into one text. None makes each caption a text of its own.
    caption_indexes: list[int] | None


def clips_in(fields: Mapping[str, Any]) -> Clips:
    """Read a record's clips from its FIELDS. Raises ValueError if they are malformed."""
    starts, ends, indexes = [integers(name, fields.get(name)) for name in FIELDS]
    if starts is None:
        starts = [0] * (1 if ends is None else len(ends))
    if ends is None:
        return Clips([(start, None) for start in starts], indexes)
    if len(starts) != len(ends):
        raise ValueError(f"its clips have {len(starts)} starts but {len(ends)} ends")
    return Clips([*zip(starts, ends, strict=True)], indexes)


def integers(name: str, value: Any) -> list[int] | None:
    """Convert a non-negative integer, or a sequence of them, to a list. Raises ValueError."""
    if value is None:
        return None
    value = value.tolist() if hasattr(value, "tolist") else value
    try:
        numbers = [*map(operator.index, [value] if isinstance(value, int) else value)]
    except TypeError:
        raise ValueError(f"its {name} is {value!r:.60}, not whole numbers") from None
    if numbers and min(numbers) < 0:
        raise ValueError(f"its {name} is {value!r:.60}, but counting starts at 0")
    if numbers and max(numbers) >= 2**63:
        raise ValueError(f"its {name} holds a number of more than 63 bits")
    return numbers


def copy_clips(features: Features, clips: Clips, out: NDArray[np.float32]) -> int:
    """Fill `out` with the clips' frames and then zeros. Returns how many frames are real."""
    filled = 0
    for start, end in clips.ranges:
        frames = features[start:end][: len(out) - filled]
        out[filled : filled + len(frames)] = frames
        filled += len(frames)
    out[filled:] = 0
    return filled


def features_of(selection: RecordSelection) -> Iterator[tuple[int, Features]]:
    """Yield (slot, `[frames, D]` features) for each record. Unreadable ones are rejected instead.

    Drop each array before taking the next: every memory map holds a file descriptor, and a whole
    batch of maps could exceed the limit on open files.
    """
    return selection.read_each(partial(_features, selection))


def _features(selection: RecordSelection, slot: int) -> Features:
    record = selection.records[slot]
    path = record.get("feature_file")
    if path is not None:
        return map_features(path)
    number, row, _ = selection.places[slot].tolist()
    has_column = bool(selection.shards) and "features" in selection.shards[number].columns
    stored = selection.shards[number].blob("features", row) if has_column else None
    if stored:
        return view_features(stored)
    if has_column or "feature_file" in record:
        raise ValueError("it has no features")
    raise DataError(
        f"{selection.dataset}: its records have no video features. Name the folder of .npy files "
        "as the source's `features`, or use another mapper."
    )
