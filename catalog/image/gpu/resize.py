"""Turns, crops, resizes, flips and normalises many images in two launches."""

import math
import threading
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from catalog.columnar import table_of
from catalog.image.geometry import Windows
from catalog.image.gpu.kernel import Pass, resample
from catalog.image.header import turns
from catalog.image.memory import upload
from catalog.image.normalize import Normalize
from catalog.permutation import Indices

_TILE = 16, 64
#: Triton compiles and loads a kernel at its first launch, unguarded. A second thread would take
#: the half-loaded kernel for ready. A launch only queues work, so the lock is not held for long.
_launching = threading.Lock()


class DeviceImages(NamedTuple):
    """Where uint8 `[3, H, W]` images lie on the device. The caller keeps them alive."""

    addresses: Indices
    channel_strides: Indices
    row_strides: Indices
    column_strides: Indices
    heights: Indices
    widths: Indices

    def upright(self, orientations: Indices) -> "DeviceImages":
        """The same memory, under the strides with which it reads as upright."""
        if (orientations == 1).all():
            return self
        swap, reverse_rows, reverse_columns = turns(orientations)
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
    between = batch.new_empty(int(ends[-1]), dtype=torch.uint8)

    down, right = images.row_strides, images.column_strides
    corners = images.addresses + (tops + skipped) * down + lefts * right
    horizontal: list[Any] = [corners, images.channel_strides, right, down]
    horizontal += [starts, planes, 1, width, *column_axis, 0, needed]
    firsts = slots * 3 * height * width + (width - 1) * flips
    vertical: list[Any] = [between.data_ptr() + starts, planes, width, 1]
    vertical += [firsts, height * width, width, np.where(flips, -1, 1), *row_axis, skipped, width]

    passes = Pass._make(horizontal) + Pass._make(vertical)
    tables = table_of(passes, len(slots)).reshape(2, len(Pass._fields), -1)
    first, second = upload(tables, batch.device, torch.int64)
    factors = normalize.factors(batch.device) if normalize else None
    _launch(first, between, None, (int(needed.max()), width), False, interpolation)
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
    with _launching:
        resample[grid](table, output, factors, *options, *_TILE)


def _needed_rows(
    lengths: Indices, resized: Indices, offsets: Indices, kept: Indices
) -> tuple[Indices, Indices]:
    """The first of the cut's rows that the kept rows can depend on, and how many they are."""
    scales = lengths / resized
    margins = 2 * np.maximum(scales, 1) + 1
    starts = np.maximum(offsets * scales - margins, 0).astype(np.int64)
    stops = np.minimum(np.ceil((offsets + kept) * scales + margins), lengths).astype(np.int64)
    return starts, stops - starts


def _swapped(swap: NDArray[np.bool_], one: Indices, other: Indices) -> tuple[Indices, Indices]:
    return np.where(swap, other, one), np.where(swap, one, other)
