"""Cuts a window out of an image and resizes it, with Pillow's antialiasing, on the CPU."""

import numpy as np
import torch
from PIL import Image

from catalog.image.decode import Pixels
from catalog.image.geometry import Size, Span, Window

INTERPOLATIONS = {
    "bilinear": Image.Resampling.BILINEAR,
    "bicubic": Image.Resampling.BICUBIC,
    "lanczos": Image.Resampling.LANCZOS,
    "nearest": Image.Resampling.NEAREST,
}
#: torch runs Pillow's algorithm for these in SIMD, five times as fast.
_FAST = {"bilinear", "bicubic"}
#: Beyond this many times the output, resizing what will be discarded costs too much.
_MOST_WASTE = 4


def resize(pixels: Pixels, window: Window, size: Size, interpolation: str) -> Pixels:
    rows, columns = window
    cut = pixels[
        rows.start : rows.start + rows.length, columns.start : columns.start + columns.length
    ]
    resized = rows.resized, columns.resized
    if cut.shape[:2] != resized:
        if interpolation not in _FAST or resized[0] * resized[1] > _MOST_WASTE * size[0] * size[1]:
            return _resize_with_pillow(cut, window, size, interpolation)
        # Channels stay last in memory, which the SIMD kernel needs.
        batch = torch.from_numpy(cut)[None].permute(0, 3, 1, 2)
        batch = torch.nn.functional.interpolate(batch, resized, mode=interpolation, antialias=True)
        cut = batch.numpy()[0].transpose(1, 2, 0)
    return cut[rows.offset : rows.offset + size[0], columns.offset : columns.offset + size[1]]


def _resize_with_pillow(cut: Pixels, window: Window, size: Size, interpolation: str) -> Pixels:
    """Computes only the part that is kept, through a box with fractional edges."""
    (top, bottom), (left, right) = map(_kept, window, size)
    box = (left, top, right, bottom)
    return np.asarray(Image.fromarray(cut).resize(size[::-1], INTERPOLATIONS[interpolation], box))


def _kept(span: Span, kept: int) -> tuple[float, float]:
    return span.offset * span.length / span.resized, (
        span.offset + kept
    ) * span.length / span.resized
