"""Colour jitter, distributed as torchvision's."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from torch import Tensor

from catalog.config.typed import plain
from catalog.image.geometry import Size
from catalog.image.options import Range, require_number, require_range, settle
from catalog.image.steps.kernels import color
from catalog.image.steps.kernels.dispatch import SKIP, Schedule, run_schedule
from catalog.rng import Stream

_KERNELS = color.brightness, color.contrast, color.saturation, color.hue
_NEUTRAL = np.array([1.0, 1.0, 1.0, 0.0])


@dataclass(frozen=True)
class ColorJitter:
    """Change brightness, contrast, saturation and hue, in a random order for each image.

    An option is the (least, most) of a uniform draw, or one number: how far the draw may stray
    from no change. Hue is turned by a share of the circle, at most 0.5; the others are factors.
    """

    brightness: float | Range = 0.0
    contrast: float | Range = 0.0
    saturation: float | Range = 0.0
    hue: float | Range = 0.0
    normalized: ClassVar[bool] = False

    def __post_init__(self) -> None:
        settle(
            self,
            brightness=_factors("color_jitter: brightness", self.brightness),
            contrast=_factors("color_jitter: contrast", self.contrast),
            saturation=_factors("color_jitter: saturation", self.saturation),
            hue=_turns("color_jitter: hue", self.hue),
        )

    def draw(self, rng: Stream, size: Size) -> Schedule:
        """The choices 0 to 3 stand for the options, in their order."""
        least, most = np.array([self.brightness, self.contrast, self.saturation, self.hue]).T
        amounts = least + (most - least) * rng.fork("amount").uniform(len(_KERNELS))
        order = rng.fork("order").uniform(len(_KERNELS)).argsort(axis=1, kind="stable")
        amounts = np.take_along_axis(amounts, order, axis=1)
        return Schedule(np.where(amounts == _NEUTRAL[order], SKIP, order), amounts)

    def apply(self, images: Tensor, schedule: Schedule) -> Tensor:
        return run_schedule(images, schedule, _KERNELS)


def _factors(name: str, option: object) -> Range:
    if isinstance(plain(option), list):
        return require_range(name, option, 0)
    spread = require_number(name, option, 0)
    return max(0.0, 1 - spread), 1 + spread


def _turns(name: str, option: object) -> Range:
    if isinstance(plain(option), list):
        return require_range(name, option, -0.5, 0.5)
    spread = require_number(name, option, 0, 0.5)
    return -spread, spread
