"""Orients, crops, resizes, flips and normalises images of any sizes in two Triton launches."""

import math
import threading
from typing import Any, NamedTuple

import numpy as np
import torch
import triton
import triton.language as tl
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from catalog.core.columnar import table_of
from catalog.core.rng import Indices
from catalog.image.decode import upright_operations
from catalog.image.geometry import Windows
from catalog.image.memory import upload
from catalog.image.normalize import Normalize

_TILE = 16, 64
#: Triton compiles and loads a kernel at its first launch, without a lock, so a second thread could
#: run a half-loaded kernel. A launch only queues work, so this lock is held briefly.
_launch_lock = threading.Lock()


class _Pass(NamedTuple):
    """The parameters of one pass, which resizes one axis. Each field has one value per image.

    "Along" is the axis that is resized, and "across" is the other. `resample` reads the fields by
    position, so keep their order.
    """

    source: ArrayLike  #: The address of the first uint8 value.
    source_channel: ArrayLike  #: `*_channel`, `*_along` and `*_across` are signed strides.
    source_along: ArrayLike
    source_across: ArrayLike
    target: ArrayLike  #: The index of the first output value in the flattened output.
    target_channel: ArrayLike
    target_along: ArrayLike
    target_across: ArrayLike
    length: ArrayLike  #: `length`, `resized`, `offset` and `kept` are as in `Span`.
    resized: ArrayLike
    offset: ArrayLike
    kept: ArrayLike
    skipped: ArrayLike  #: How many leading pixels the source omits, because no output needs them.
    across: ArrayLike  #: The length of the other axis.


@triton.jit  # type: ignore[untyped-decorator]
def resample(
    table: tl.tensor,
    output: tl.tensor,
    factors: tl.tensor,
    vertical: tl.constexpr,
    bicubic: tl.constexpr,
    normalize: tl.constexpr,
    tile_rows: tl.constexpr,
    tile_columns: tl.constexpr,
) -> None:
    """Resize one axis of every image with Pillow's antialiasing filter.

    `table` is a `_Pass` and `factors` is `Normalize.factors`. The launch grid is
    (3 * images, row tiles, column tiles).
    """
    fields = table + tl.program_id(0) // 3
    count = tl.num_programs(0) // 3
    channel = tl.program_id(0) % 3
    # Columns are the last axis in both passes, so that neighbouring threads share cache lines.
    y = tl.program_id(1) * tile_rows + tl.arange(0, tile_rows)[:, None]
    x = tl.program_id(2) * tile_columns + tl.arange(0, tile_columns)[None, :]
    if vertical:
        along, across = y, x
    else:
        along, across = x, y
    inside = (along < tl.load(fields + 11 * count)) & (across < tl.load(fields + 13 * count))

    length = tl.load(fields + 8 * count).to(tl.int32)
    scale = length.to(tl.float32) / tl.load(fields + 9 * count).to(tl.float32)
    stretch = tl.maximum(scale, 1.0)
    support = stretch * (2.0 if bicubic else 1.0)
    centre = ((along + tl.load(fields + 10 * count)).to(tl.float32) + 0.5) * scale
    first = tl.maximum((centre - support + 0.5).to(tl.int32), 0)
    stop = tl.minimum((centre + support + 0.5).to(tl.int32), length)

    step = tl.load(fields + 2 * count)
    source = tl.load(fields).to(tl.pointer_type(tl.uint8)) + channel * tl.load(fields + count)
    source += (first - tl.load(fields + 12 * count)) * step + across * tl.load(fields + 3 * count)
    total = tl.zeros((tile_rows, tile_columns), tl.float32)
    weights = tl.zeros(centre.shape, tl.float32)
    # The launch grid fits the tallest image. A tile outside a shorter image gets 0 filter taps.
    taps = tl.max(tl.where(inside, stop - first, 0))
    tap = 0
    while tap < taps:
        distance = tl.abs(((first + tap).to(tl.float32) + 0.5 - centre) / stretch)
        if bicubic:
            near = (1.5 * distance - 2.5) * distance * distance + 1.0
            far = ((2.5 - 0.5 * distance) * distance - 4.0) * distance + 2.0
            weight = tl.where(distance < 1.0, near, tl.where(distance < 2.0, far, 0.0))
        else:
            weight = tl.maximum(1.0 - distance, 0.0)
        wanted = first + tap < stop
        weight = tl.where(wanted, weight, 0.0)
        total += weight * tl.load(source + tap * step, inside & wanted, 0).to(tl.float32)
        weights += weight
        tap += 1

    # Pillow rounds to uint8 after each pass.
    value = tl.floor(total / tl.where(inside, weights, 1.0) + 0.5)
    value = tl.minimum(tl.maximum(value, 0.0), 255.0)
    if normalize:
        value = value * tl.load(factors + channel) + tl.load(factors + 3 + channel)
    target = output + tl.load(fields + 4 * count) + channel * tl.load(fields + 5 * count)
    target += along * tl.load(fields + 6 * count) + across * tl.load(fields + 7 * count)
    tl.store(target, value.to(output.dtype.element_ty), inside)


class DeviceImages(NamedTuple):
    """Where uint8 `[3, H, W]` images lie on the device. The caller keeps them alive."""

    addresses: Indices
    channel_strides: Indices
    row_strides: Indices
    column_strides: Indices
    heights: Indices
    widths: Indices

    def upright(self, orientations: Indices) -> "DeviceImages":
        """Apply EXIF orientations by changing addresses and strides. Nothing is copied."""
        if (orientations == 1).all():
            return self
        swap, reverse_rows, reverse_columns = upright_operations(orientations)
        down, right = _swapped(swap, self.row_strides, self.column_strides)
        heights, widths = _swapped(swap, self.heights, self.widths)
        starts = self.addresses + reverse_rows * (heights - 1) * down
        starts += reverse_columns * (widths - 1) * right
        down, right = np.where(reverse_rows, -down, down), np.where(reverse_columns, -right, right)
        return DeviceImages(starts, self.channel_strides, down, right, heights, widths)


def resize_into(
    batch: Tensor,
    slots: Indices,
    images: DeviceImages,
    windows: Windows,
    flips: NDArray[np.bool_],
    interpolation: str,
    normalize: Normalize | None,
) -> None:
    """Write the window of each upright image into its slot of `batch`."""
    height, width = batch.shape[2:]
    tops, *row_axis = windows[:5]
    lefts, *column_axis = windows[5:]
    skipped, needed = _needed_rows(*row_axis)
    # The first pass's results, one image after another, each `[3, its needed rows, width]`.
    planes = needed * width
    ends = (3 * planes).cumsum()
    starts = ends - 3 * planes
    intermediate = batch.new_empty(int(ends[-1]), dtype=torch.uint8)

    down, right = images.row_strides, images.column_strides
    corners = images.addresses + (tops + skipped) * down + lefts * right
    horizontal: list[Any] = [corners, images.channel_strides, right, down]
    horizontal += [starts, planes, 1, width, *column_axis, 0, needed]
    firsts = slots * 3 * height * width + (width - 1) * flips
    vertical: list[Any] = [intermediate.data_ptr() + starts, planes, width, 1]
    vertical += [firsts, height * width, width, np.where(flips, -1, 1), *row_axis, skipped, width]

    passes = _Pass._make(horizontal) + _Pass._make(vertical)
    tables = table_of(passes, len(slots)).reshape(2, len(_Pass._fields), -1)
    first, second = upload(tables, batch.device, torch.int64)
    factors = normalize.factors(batch.device) if normalize else None
    _launch(first, intermediate, None, (int(needed.max()), width), False, interpolation)
    _launch(second, batch, factors, (height, width), True, interpolation)


def _launch(
    table: Tensor,
    output: Tensor,
    factors: Tensor | None,
    size: tuple[int, int],
    vertical: bool,
    interpolation: str,
) -> None:
    count = table.shape[1]
    grid = 3 * count, math.ceil(size[0] / _TILE[0]), math.ceil(size[1] / _TILE[1])
    options = vertical, interpolation == "bicubic", factors is not None
    with _launch_lock:
        resample[grid](table, output, factors, *options, *_TILE)


def _needed_rows(
    lengths: Indices, resized: Indices, offsets: Indices, kept: Indices
) -> tuple[Indices, Indices]:
    """The start and count of the cropped rows that can affect the output."""
    scales = lengths / resized
    margins = 2 * np.maximum(scales, 1) + 1
    starts = np.maximum(offsets * scales - margins, 0).astype(np.int64)
    stops = np.minimum(np.ceil((offsets + kept) * scales + margins), lengths).astype(np.int64)
    return starts, stops - starts


def _swapped(swap: NDArray[np.bool_], one: Indices, other: Indices) -> tuple[Indices, Indices]:
    return np.where(swap, other, one), np.where(swap, one, other)
