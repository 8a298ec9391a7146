"""Cuts a window out of one stored image and resizes it, decoding no more than that needs."""

import math
import struct
from collections.abc import Callable
from contextlib import suppress

import numpy as np
import torch
from PIL import Image

from catalog.core.columnar import arange
from catalog.image import kernel
from catalog.image.decode import (
    Encoded,
    JpegHeader,
    Pixels,
    decode,
    decode_jpeg,
    read_header,
    upright_operations,
)
from catalog.image.geometry import Span, Window

INTERPOLATIONS = {
    "bilinear": Image.Resampling.BILINEAR,
    "bicubic": Image.Resampling.BICUBIC,
    "lanczos": Image.Resampling.LANCZOS,
    "nearest": Image.Resampling.NEAREST,
}
#: torch runs Pillow's algorithm for these in SIMD, five times as fast.
_TORCH_INTERPOLATIONS = {"bilinear", "bicubic"}
#: Beyond this many times the output, resizing what will be discarded costs too much.
_MAX_WASTE = 4


_BLOCK_ROWS = 16

ChooseWindow = Callable[[int, int], Window]


def resize(pixels: Pixels, window: Window, interpolation: str) -> Pixels:
    rows, columns = window
    cut = pixels[_covered(rows), _covered(columns)]
    resized = rows.resized, columns.resized
    is_aligned = cut.shape[:2] == (rows.length, columns.length)
    if not is_aligned or cut.shape[:2] != resized:
        is_wasteful = rows.resized * columns.resized > _MAX_WASTE * rows.kept * columns.kept
        if not is_aligned or is_wasteful or interpolation not in _TORCH_INTERPOLATIONS:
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


def render(image: Encoded | Pixels, choose_window: ChooseWindow, interpolation: str) -> Pixels:
    """The window that `choose_window` picks, given the image's upright height and width.

    Raises ValueError with the reason if the image is unreadable.
    """
    if not kernel.supports(interpolation):
        return resize(*decode_for_window(image, choose_window, interpolation), interpolation)
    # The same steps as in a batch, so that packed pixels are the loader's.
    if not isinstance(image, np.ndarray):
        if header := read_header(image):
            data, window = np.frombuffer(image, np.uint8), choose_window(*header.upright_size)
            stored = kernel.JPEG, header.height, header.width, header.orientation
            pixels = _render_in_kernel(data, stored, window, interpolation)
            if pixels is not None:
                return pixels
        image = decode(image)
    image, window = np.ascontiguousarray(image), choose_window(*image.shape[:2])
    stored = kernel.INTERLEAVED, image.shape[0], image.shape[1], 1
    pixels = _render_in_kernel(image, stored, window, interpolation)
    return resize(image, window, interpolation) if pixels is None else pixels


def _render_in_kernel(
    data: Pixels, stored: tuple[int, int, int, int], window: Window, interpolation: str
) -> Pixels | None:
    """None if the kernel gives up. `stored` is the encoding, height, width and orientation."""
    source = kernel.Sources(data.ctypes.data, data.size, *stored)
    planes = np.empty((1, 3, window.rows.kept, window.columns.kept), np.uint8)
    table, output = np.array([*window.rows, *window.columns], np.int64), torch.from_numpy(planes)
    [has_failed] = kernel.render(source, table, False, interpolation, output, arange(1))
    return None if has_failed else planes[0].transpose(1, 2, 0)


def decode_for_window(
    image: Encoded | Pixels, choose_window: ChooseWindow, interpolation: str
) -> tuple[Pixels, Window]:
    """Enough of the image for its window, and where the window lies in that."""
    if not isinstance(image, np.ndarray):
        if header := read_header(image):
            window = choose_window(*header.upright_size)
            with suppress(ValueError):  # Then `decode` has the last word.
                return _decode_part(image, header, window, interpolation)
        image = decode(image)
    return image, choose_window(*image.shape[:2])


def _decode_part(
    data: Encoded, header: JpegHeader, window: Window, interpolation: str
) -> tuple[Pixels, Window]:
    factor = _reduction_factor(window, interpolation)
    rows = (int(window.rows.start + window.rows.length) // _BLOCK_ROWS + 2) * _BLOCK_ROWS
    if rows < header.height and header.height_at and header.is_whole and header.orientation == 1:
        # Told that the image ends just below the window, the decoder skips the rest. It then
        # finds bytes left over, which is no damage.
        shortened = bytearray(data)
        struct.pack_into(">H", shortened, header.height_at, rows)
        pixels = decode_jpeg(shortened, header._replace(height=rows), factor, strict=False)
    else:
        pixels = decode_jpeg(data, header, factor)
    if factor > 1:
        _, *reversed_ = upright_operations(header.orientation)
        window = Window(*map(_reduced, window, header.upright_size, reversed_, (factor, factor)))
    return pixels, window


def _reduction_factor(window: Window, interpolation: str) -> int:
    """By how much JPEG's own scaling may shrink the image while it decodes."""
    ratio = min(span.length / span.resized for span in window)
    spare = ratio / kernel.OVERSAMPLING.get(interpolation, np.inf)
    return next((factor for factor in (8, 4, 2) if factor <= spare), 1)


def _reduced(span: Span, length: int, is_reversed: bool, factor: int) -> Span:
    # The last reduced pixel may stand for fewer originals; reversing puts it first.
    start = span.start + (-length % factor if is_reversed else 0)
    return span._replace(start=start / factor, length=span.length / factor)
