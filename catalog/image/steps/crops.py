"""The steps that move pixels without changing them: flips and crops."""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import pad

from catalog.core.errors import ConfigError
from catalog.core.rng import KeyedRng
from catalog.core.validation import require_number, require_size, require_whole, settle
from catalog.image.geometry import Size
from catalog.image.memory import upload
from catalog.image.steps.base import SKIP, Integers, Schedule, run_schedule


class Crops(NamedTuple):
    """The top left corner of each image's crop, and the size that all crops share."""

    tops: Integers
    lefts: Integers
    size: Size


def windows(values: Tensor, starts: Tensor, length: int) -> Tensor:
    """`[*starts.shape, length]`: `values.flatten()[start : start + length]` for each start."""
    if not starts.numel():
        return values.new_empty((*starts.shape, length))
    runs = values.reshape(-1).unfold(0, length, 1)
    return runs.index_select(0, starts.view(-1)).view(*starts.shape, length)


def crop(images: Tensor, crops: Crops) -> Tensor:
    tops, lefts, size = crops
    count, channels, height, width = images.shape
    rows = torch.arange(0, images.numel(), width, device=images.device)
    corners = upload(tops * width + lefts, images.device, torch.int64)
    starts = rows.view(count, channels, height)[..., : size[0]] + corners[:, None, None]
    return windows(images, starts, size[1])


def spans(starts: Integers, stops: Integers, length: int, like: Tensor) -> Tensor:
    """`[*starts.shape, length]` masks with the dtype of `like`: 1 in [start, stop), else 0."""
    # `ramp` is zeros, then ones, so each slice of it switches from 0 to 1 at a chosen position.
    # A mask is the slice that switches at `start` minus the slice that switches at `stop`.
    ramp = upload(np.arange(2 * length) >= length, like.device, like.dtype)
    edges = upload(length - np.array([starts, stops]).clip(0, length), like.device, torch.int64)
    begun, ended = windows(ramp, edges, length)
    return begun.sub_(ended)


@dataclass(frozen=True)
class Flip:
    """Mirror each image left to right with probability `p`."""

    p: float = 0.5
    normalized: ClassVar[bool] = False

    def __post_init__(self) -> None:
        settle(self, p=require_number("flip: p", self.p, 0, 1))

    def draw(self, rng: KeyedRng, size: Size) -> NDArray[np.bool_]:
        """`[B]`: whether each image is mirrored."""
        return rng.uniform()[:, 0] < self.p

    def apply(self, images: Tensor, mirrored: NDArray[np.bool_]) -> Tensor:
        schedule = Schedule(np.where(mirrored, 0, SKIP)[:, None], np.zeros((len(images), 1)))
        return run_schedule(images, schedule, [lambda chosen, _: chosen.flip(3)])


@dataclass(frozen=True)
class Crop:
    """Keep the middle `size`: one number, or (height, width). It rounds as torchvision does."""

    size: int | Size
    normalized: ClassVar[bool] = False

    def __post_init__(self) -> None:
        settle(self, size=require_size("crop: size", self.size))

    def draw(self, rng: KeyedRng, size: Size) -> Crops:
        height, width = require_size("crop: size", self.size)
        if height > size[0] or width > size[1]:
            raise ConfigError(
                f"crop: cannot cut {height} x {width} pixels from images of {size[0]} x {size[1]}. "
                "Choose a smaller size, or resize the images first."
            )
        top, left = round((size[0] - height) / 2), round((size[1] - width) / 2)
        return Crops(np.full(len(rng), top), np.full(len(rng), left), (height, width))

    def apply(self, images: Tensor, crops: Crops) -> Tensor:
        return crop(images, crops)


@dataclass(frozen=True)
class PadCrop:
    """Add `padding` black pixels on every side, then crop to `size` at a random position.

    `size` is one number or (height, width); None keeps the size of the input.
    """

    padding: int
    size: int | Size | None = None
    normalized: ClassVar[bool] = False

    def __post_init__(self) -> None:
        settle(
            self,
            padding=require_whole("pad_crop: padding", self.padding, 0),
            size=None if self.size is None else require_size("pad_crop: size", self.size),
        )

    def draw(self, rng: KeyedRng, size: Size) -> Crops:
        """The corners are in the coordinates of the padded image."""
        height, width = require_size("pad_crop: size", self.size or size)
        rows, columns = (side + 2 * self.padding for side in size)
        if height > rows or width > columns:
            raise ConfigError(
                f"pad_crop: cannot cut {height} x {width} pixels from images of {rows} x {columns} "
                "with their padding. Choose a smaller size or more padding."
            )
        tops = rng.fork("top").integers(rows - height + 1)[:, 0]
        lefts = rng.fork("left").integers(columns - width + 1)[:, 0]
        return Crops(tops, lefts, (height, width))

    def apply(self, images: Tensor, crops: Crops) -> Tensor:
        return crop(pad(images, [self.padding] * 4), crops)
