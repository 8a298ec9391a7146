"""The random crop from a padded image, which shifts small pictures by a few pixels."""

from dataclasses import dataclass
from typing import ClassVar

from torch import Tensor
from torch.nn.functional import pad

from catalog.errors import ConfigError
from catalog.image.geometry import Size
from catalog.image.options import require_size, require_whole, settle
from catalog.image.steps.kernels.windows import Crops, crop
from catalog.rng import Stream


@dataclass(frozen=True)
class PadCrop:
    """Add `padding` black pixels on every side, then cut `size` from a uniformly drawn place.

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

    def draw(self, rng: Stream, size: Size) -> Crops:
        """Corners are counted in the padded image."""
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
