"""The three ways to store an image in a shard. Each raises ValueError for an unreadable one."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import simplejpeg
from PIL import Image

from catalog.formats.packed import SIZE_COLUMNS
from catalog.image.cpu import render
from catalog.image.decode import Pixels
from catalog.image.geometry import Geometry, Size, Stretch, Window, window_of
from catalog.image.recipes import Recipe
from catalog.permutation import Indices
from catalog.records.selection import StoredImage
from catalog.storage.pixels import pixel_array


@dataclass(frozen=True)
class Files:
    """Encoded images. Only those with a side above `max_side` are reduced, into JPEGs."""

    max_side: int | None = None
    quality: int = 90

    def convert(self, image: StoredImage) -> tuple[Any, Size]:
        # An image that stays is only checked, for which the smallest decode will do.
        pixels, size = _rendered(
            image, lambda *size: Stretch(self._reduced(*size) or (1, 1)), "bicubic"
        )
        if self._reduced(*size):
            pixels = np.ascontiguousarray(pixels)
            return simplejpeg.encode_jpeg(pixels, self.quality, colorsubsampling="420"), size
        return (_lossless(image) if isinstance(image, np.ndarray) else bytes(image)), size

    def columns(self, images: list[Any], sizes: Indices) -> dict[str, pa.Array]:
        return {"image": pa.array(images, pa.binary())}

    def _reduced(self, height: int, width: int) -> Size | None:
        if self.max_side is None or max(height, width) <= self.max_side:
            return None
        scale = self.max_side / max(height, width)
        return max(1, round(height * scale)), max(1, round(width * scale))


@dataclass(frozen=True)
class ReadyPixels:
    """The very pixels that the loader would compute under `recipe`."""

    recipe: Recipe

    def convert(self, image: StoredImage) -> tuple[Any, Size]:
        pixels, size = _rendered(image, lambda *_: self.recipe.geometry, self.recipe.interpolation)
        return pixels.transpose(2, 0, 1).copy(), size

    def columns(self, images: list[Any], sizes: Indices) -> dict[str, pa.Array]:
        stacked = np.array(images, np.uint8).reshape(-1, 3, *self.recipe.geometry.size)
        originals = (pa.array(side, pa.int32()) for side in sizes)
        return {"image": pixel_array(stacked)} | dict(zip(SIZE_COLUMNS, originals, strict=True))


def _rendered(
    image: StoredImage, geometry_for: Callable[[int, int], Geometry], interpolation: str
) -> tuple[Pixels, Size]:
    """The pixels, and the image's own upright size."""
    sizes: list[Size] = []

    def place(height: int, width: int) -> Window:
        sizes.append((height, width))
        return window_of(geometry_for(height, width), height, width)

    return render(image, place, interpolation), sizes[-1]


def _lossless(pixels: Pixels) -> bytes:
    file = pa.BufferOutputStream()
    Image.fromarray(pixels).save(file, "PNG")
    return file.getvalue().to_pybytes()
