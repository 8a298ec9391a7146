"""One pass of Pillow's antialiased resize, for images of any sizes, in one launch."""

from typing import NamedTuple

import triton
import triton.language as tl
from numpy.typing import ArrayLike


class Pass(NamedTuple):
    """The table's rows, with a column for each image. "Along" is the resized axis."""

    source: ArrayLike  #: The address of the first uint8 value.
    source_channel: ArrayLike  #: This and the next two are strides, which may be negative.
    source_along: ArrayLike
    source_across: ArrayLike
    target: ArrayLike  #: The position of the first output value, counted in values.
    target_channel: ArrayLike
    target_along: ArrayLike
    target_across: ArrayLike
    length: ArrayLike  #: The axis has this many pixels,
    resized: ArrayLike  #: is resized to this many,
    offset: ArrayLike  #: and from this one on
    kept: ArrayLike  #: this many are computed.
    skipped: ArrayLike  #: So many leading pixels, which no output needs, are not in the source.
    across: ArrayLike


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
    """The grid is (3 * images, row tiles, column tiles). `factors` is `Normalize.factors`."""
    fields, count = table + tl.program_id(0) // 3, tl.num_programs(0) // 3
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
    # The grid suits the tallest image, so a tile may lie wholly outside and need no taps.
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
