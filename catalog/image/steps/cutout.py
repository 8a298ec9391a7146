"""Cutout (DeVries and Taylor, 2017)."""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor

from catalog.image.geometry import Size
from catalog.image.options import require_whole, settle
from catalog.image.steps.kernels.tensors import Integers, blank_like
from catalog.image.steps.kernels.windows import spans
from catalog.rng import Stream

_INTEGERS_BY_SIZE = {2: torch.int16, 4: torch.int32, 8: torch.int64}


class Squares(NamedTuple):
    """A corner is negative where the square reaches beyond the image."""

    tops: Integers
    lefts: Integers


@dataclass(frozen=True)
class Cutout:
    """Zero a square of side `length` around a uniformly drawn pixel, clipped to the image."""

    length: int
    normalized: ClassVar[bool] = True

    def __post_init__(self) -> None:
        settle(self, length=require_whole("cutout: length", self.length, 0))

    def draw(self, rng: Stream, size: Size) -> Squares:
        rows = rng.fork("row").integers(size[0])[:, 0]
        columns = rng.fork("column").integers(size[1])[:, 0]
        return Squares(rows - self.length // 2, columns - self.length // 2)

    def apply(self, images: Tensor, squares: Squares) -> Tensor:
        return self._cut(images, squares, blank_like(images))

    def apply_(self, images: Tensor, squares: Squares) -> Tensor:
        return self._cut(images, squares, images)

    def _cut(self, images: Tensor, squares: Squares, result: Tensor) -> Tensor:
        # Clearing bits is as fast as multiplying by zero, and leaves neither -0.0 nor NaN.
        bits = images.view(_INTEGERS_BY_SIZE[images.element_size()])
        height, width = images.shape[2:]
        starts = np.array(squares)
        # Every bit is set before and after the square, and none within it.
        rows, columns = spans(starts, starts + self.length, max(height, width), bits).sub_(1)
        kept = rows[:, None, :height, None] | columns[:, None, None, :width]
        torch.bitwise_and(bits, kept, out=result.view(bits.dtype))
        return result
