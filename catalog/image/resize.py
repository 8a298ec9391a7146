"""Cuts a window out of an image and resizes it, with Pillow's antialiasing, on the CPU."""

import math

import numpy as np
import torch
from PIL import Image

from catalog.image.decode import Pixels
from catalog.image.geometry import Span, Window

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


def resize(pixels: Pixels, window: Window, interpolation: str) -> Pixels:
    rows, columns = window
    cut = pixels[_covered(rows), _covered(columns)]
    resized = rows.resized, columns.resized
    is_aligned = cut.shape[:2] == (rows.length, columns.length)
    if not is_aligned or cut.shape[:2] != resized:
        is_wasteful = rows.resized * columns.resized > _MOST_WASTE * rows.kept * columns.kept
        if not is_aligned or is_wasteful or interpolation not in _FAST:
            return _resize_with_pillow(cut, window, interpolation)
        # Channels stay last in memory, which the SIMD kernel needs.
        batch = torch.from_numpy(cut)[None].permute(0, 3, 1, 2)
        batch = torch.nn.functional.interpolate(batch, resized, mode=interpolation, antialias=True)
        cut = batch.numpy()[0].transpose(1, 2, 0)
    return cut[rows.offset :, columns.offset :][: rows.kept, : columns.kept]


def _covered(span: Span) -> slice:
    return slice(int(span.start), math.ceil(span.start + span.length))


def _resize_with_pillow(cut: Pixels, window: Window, interpolation: str) -> Pixels:
    """Computes only the part that is kept, through a box with fractional edges."""
    (top, bottom), (left, right) = map(_edges, window)
    size, box = (window.columns.kept, window.rows.kept), (left, top, right, bottom)
    return np.asarray(Image.fromarray(cut).resize(size, INTERPOLATIONS[interpolation], box))


def _edges(span: Span) -> list[float]:
    outputs = span.offset, span.offset + span.kept
    return [span.start % 1 + output * span.length / span.resized for output in outputs]
