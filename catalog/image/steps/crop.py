"""The central crop, without resizing."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from torch import Tensor

from catalog.errors import ConfigError
from catalog.image.geometry import Size
from catalog.image.options import require_size, settle
from catalog.image.steps.kernels.windows import Crops, crop
from catalog.rng import Stream


@dataclass(frozen=True)
class Crop:
    """Keep the middle `size`: one number, or (height, width). It rounds as torchvision does."""

    size: int | Size
    normalized: ClassVar[bool] = False

    def __post_init__(self) -> None:
        settle(self, size=require_size("crop: size", self.size))

    def draw(self, rng: Stream, size: Size) -> Crops:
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
