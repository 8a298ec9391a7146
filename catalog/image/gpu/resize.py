"""Turns, crops, resizes, flips and normalises many images in two launches."""

import math
import threading
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from catalog.image.geometry import Span, Window
from catalog.image.gpu.kernel import Pass, resample
from catalog.image.header import turns
from catalog.image.memory import upload
from catalog.image.normalize import Normalize

_TILE = 16, 64
#: Triton compiles and loads a kernel at its first launch, unguarded. A second thread would take
#: the half-loaded kernel for ready. A launch only queues work, so the lock is not held for long.
_launching = threading.Lock()


class Placement(NamedTuple):
    """What is to become of one image."""

    slot: int
    orientation: int
    window: Window  #: In the upright image.
    flip: bool


def resize_into(
    batch: Tensor,
    images: Sequence[Tensor],
    placements: Sequence[Placement],
    interpolation: str,
    normalize: Normalize | None,
) -> None:
    """Write uint8 `[3, H, W]` images, with any strides, into their slots of `batch`."""
    height, width = batch.shape[2:]
    needed = [_needed(placement.window.rows) for placement in placements]
    # The first pass's results, one image after another, each `[3, its rows, width]`.
    between = batch.new_empty(3 * width * sum(map(len, needed)), dtype=torch.uint8)
    horizontal, vertical = [], []
    used, address = 0, between.data_ptr()
    for image, (slot, orientation, (rows, columns), flip), own in zip(
        images, placements, needed, strict=True
    ):
        start, channel, down, right = _upright(image, orientation)
        start += (int(rows.start) + own.start) * down + int(columns.start) * right
        plane = len(own) * width
        source, target = (start, channel, right, down), (used, plane, 1, width)
        horizontal.append(Pass(*source, *target, *_axis(columns), 0, len(own)))
        source = address + used, plane, width, 1
        first = slot * 3 * height * width + (width - 1) * flip
        target = first, height * width, width, -1 if flip else 1
        vertical.append(Pass(*source, *target, *_axis(rows), own.start, width))
        used += 3 * plane

    tables = upload([horizontal, vertical], batch.device, torch.int64)
    factors = normalize.factors(batch.device) if normalize else None
    _launch(tables[0], between, None, (max(map(len, needed)), width), False, interpolation)
    _launch(tables[1], batch, factors, (height, width), True, interpolation)


def _launch(
    table: Tensor,
    output: Tensor,
    factors: Tensor | None,
    size: tuple[int, int],
    vertical: bool,
    interpolation: str,
) -> None:
    grid = 3 * len(table), math.ceil(size[0] / _TILE[0]), math.ceil(size[1] / _TILE[1])
    options = vertical, interpolation == "bicubic", factors is not None
    with _launching:
        resample[grid](table, output, factors, *options, *_TILE)


def _axis(span: Span) -> tuple[int, int, int, int]:
    return int(span.length), span.resized, span.offset, span.kept


def _needed(span: Span) -> range:
    """The rows of the cut that the kept rows can depend on, under either filter."""
    scale = span.length / span.resized
    margin = 2 * max(scale, 1) + 1
    start, stop = span.offset * scale - margin, (span.offset + span.kept) * scale + margin
    return range(max(int(start), 0), min(math.ceil(stop), int(span.length)))


def _upright(image: Tensor, orientation: int) -> tuple[int, int, int, int]:
    """The address and the strides under which the stored image reads as upright."""
    swap, reverse_rows, reverse_columns = turns(orientation)
    image = image.transpose(1, 2) if swap else image
    start, (channel, down, right) = image.data_ptr(), image.stride()
    if reverse_rows:
        start, down = start + (image.shape[1] - 1) * down, -down
    if reverse_columns:
        start, right = start + (image.shape[2] - 1) * right, -right
    return start, channel, down, right
