"""The steps that overwrite boxes: Cutout, and random erasing (Zhong et al., 2020) as in timm."""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from catalog.core.errors import ConfigError
from catalog.core.rng import KeyedRng
from catalog.core.validation import (
    MOST_REPEATS,
    Range,
    plain,
    require_choice,
    require_number,
    require_range,
    require_whole,
    settle,
)
from catalog.image.geometry import Size
from catalog.image.memory import upload
from catalog.image.steps.base import Integers, blank_like, copy_of, normal_colors
from catalog.image.steps.crops import spans

_INTEGERS_BY_SIZE = {2: torch.int16, 4: torch.int32, 8: torch.int64}
_MODES = ("const", "rand", "pixel")
_ATTEMPTS = 10


class Squares(NamedTuple):
    """The top left corner of each image's square. Negative if above or left of the image."""

    tops: Integers
    lefts: Integers


@dataclass(frozen=True)
class Cutout:
    """Zero a square of side `length` around a uniformly drawn pixel, clipped to the image."""

    length: int
    normalized: ClassVar[bool] = True

    def __post_init__(self) -> None:
        settle(self, length=require_whole("cutout: length", self.length, 0))

    def draw(self, rng: KeyedRng, size: Size) -> Squares:
        rows = rng.fork("row").integers(size[0])[:, 0]
        columns = rng.fork("column").integers(size[1])[:, 0]
        return Squares(rows - self.length // 2, columns - self.length // 2)

    def apply(self, images: Tensor, squares: Squares) -> Tensor:
        return self._cut(images, squares, blank_like(images))

    def apply_(self, images: Tensor, squares: Squares) -> Tensor:
        return self._cut(images, squares, images)

    def _cut(self, images: Tensor, squares: Squares, result: Tensor) -> Tensor:
        # Zero the floats with a bitwise AND. Multiplying is no faster, and could leave -0.0 or NaN.
        bits = images.view(_INTEGERS_BY_SIZE[images.element_size()])
        height, width = images.shape[2:]
        starts = np.array(squares)
        # The masks are 0 inside the square and -1, which has every bit set, outside it.
        rows, columns = spans(starts, starts + self.length, max(height, width), bits).sub_(1)
        kept = rows[:, None, :height, None] | columns[:, None, None, :width]
        torch.bitwise_and(bits, kept, out=result.view(bits.dtype))
        return result


class Boxes(NamedTuple):
    """One box for each image, as `[B]` arrays. An untouched image has an empty box."""

    tops: Integers
    lefts: Integers
    heights: Integers
    widths: Integers
    keys: Integers  #: The seed of each box's noise.


@dataclass(frozen=True)
class RandomErasing:
    """With probability `p`, overwrite boxes of an image.

    Args:
        mode: Fill with zeros (const), one normally distributed colour (rand) or noise (pixel).
        count: The largest number of boxes per image, as timm's `re_count`, or a (min, max) range.
        scale: The range of the fraction of the image that its boxes cover together.
        ratio: The range of a box's height divided by its width.
    """

    p: float = 0.5
    mode: str = "const"
    count: int | tuple[int, int] = 1
    scale: Range = (0.02, 1 / 3)
    ratio: Range = (0.3, 1 / 0.3)
    normalized: ClassVar[bool] = True

    def __post_init__(self) -> None:
        settle(
            self,
            p=require_number("random_erasing: p", self.p, 0, 1),
            mode=require_choice("random_erasing mode", self.mode, _MODES),
            count=_counts(self.count),
            scale=require_range("random_erasing: scale", self.scale, 0, 1),
            ratio=require_range("random_erasing: ratio", self.ratio, 0.001),
        )

    def draw(self, rng: KeyedRng, size: Size) -> list[Boxes]:
        """Draw the boxes in rounds: item n of the list holds the n-th box of every image."""
        least, most = _counts(self.count)
        counts = least + rng.fork("count").integers(most - least + 1)[:, 0]
        chosen = rng.fork("chosen").uniform()[:, 0] < self.p
        return [self._boxes(rng.fork(n), size, counts, chosen & (n < counts)) for n in range(most)]

    def apply(self, images: Tensor, rounds: list[Boxes]) -> Tensor:
        return self.apply_(copy_of(images), rounds)

    def apply_(self, images: Tensor, rounds: list[Boxes]) -> Tensor:
        # Scatter once per round: an image's boxes may overlap, and the result of a scatter that
        # writes a pixel twice is undefined.
        for boxes in rounds:
            self._erase(images, boxes)
        return images

    def _boxes(
        self, rng: KeyedRng, size: Size, counts: Integers, wanted: NDArray[np.bool_]
    ) -> Boxes:
        """Draw one box per image: the first attempt that fits inside it, or else an empty box."""
        least, most = self.scale
        flattest, tallest = self.ratio
        shares = least + (most - least) * rng.fork("area").uniform(_ATTEMPTS)
        areas = shares * size[0] * size[1] / counts[:, None]
        ratios = flattest * (tallest / flattest) ** rng.fork("ratio").uniform(_ATTEMPTS)
        sides = np.rint(np.sqrt([areas * ratios, areas / ratios])).astype(np.int64)
        fits = wanted[:, None] & (sides[0] < size[0]) & (sides[1] < size[1])
        heights, widths = (sides * fits)[:, np.arange(len(rng)), fits.argmax(axis=1)]
        places = np.stack([size[0] - heights, size[1] - widths]) + 1
        tops, lefts = (rng.fork("corner").uniform(2).T * places).astype(np.int64)
        return Boxes(tops, lefts, heights, widths, rng.fork("noise").keys.view(np.int64))

    def _erase(self, images: Tensor, boxes: Boxes) -> None:
        """Fill all boxes with one scatter, whose cost depends only on the erased area."""
        areas = boxes.heights * boxes.widths
        total = int(areas.sum())
        if not total:
            return
        device = images.device
        image, channel, row = _strides(images)
        corners = np.arange(len(areas)) * image + boxes.tops * row + boxes.lefts
        table = np.stack([areas, areas.cumsum() - areas, corners, boxes.widths, boxes.keys])
        repeats, *columns = upload(table, device, torch.int64)
        owners = torch.repeat_interleave(repeats, output_size=total)
        first, corner, width, key = (column.index_select(0, owners) for column in columns)

        within = torch.arange(total, device=device).sub_(first)
        places = within.div(width, rounding_mode="trunc").mul_(row - width).add_(within + corner)
        places = places + torch.arange(0, image, channel, device=device)[:, None]
        if self.mode == "const":
            images.view(-1).scatter_(0, places.view(-1), 0)
        else:
            colors = normal_colors(key, within if self.mode == "pixel" else within.zero_())
            images.view(-1).scatter_(0, places.view(-1), colors.view(-1).to(images.dtype))


def _strides(images: Tensor) -> tuple[int, int, int]:
    """The strides of a contiguous batch. `images.stride()` is arbitrary for an axis of length 1."""
    _, channels, height, width = images.shape
    return channels * height * width, height * width, width


def _counts(count: object) -> tuple[int, int]:
    name = "random_erasing: count"
    match plain(count):
        case [least, most]:
            least = require_whole(name, least, 1, MOST_REPEATS)
            return least, require_whole(f"{name}'s second number", most, least, MOST_REPEATS)
        case list():
            raise ConfigError(f"{name} must be one number or [least, most], not {count!r}.")
    return 1, require_whole(name, count, 1, MOST_REPEATS)
