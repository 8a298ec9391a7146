"""The horizontal flip."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from catalog.image.geometry import Size
from catalog.image.options import require_number, settle
from catalog.image.steps.kernels.dispatch import SKIP, Schedule, run_schedule
from catalog.rng import Stream


@dataclass(frozen=True)
class Flip:
    """Mirror each image left to right with probability `p`."""

    p: float = 0.5
    normalized: ClassVar[bool] = False

    def __post_init__(self) -> None:
        settle(self, p=require_number("flip: p", self.p, 0, 1))

    def draw(self, rng: Stream, size: Size) -> NDArray[np.bool_]:
        """`[B]`: whether each image is mirrored."""
        return rng.uniform()[:, 0] < self.p

    def apply(self, images: Tensor, mirrored: NDArray[np.bool_]) -> Tensor:
        schedule = Schedule(np.where(mirrored, 0, SKIP)[:, None], np.zeros((len(images), 1)))
        return run_schedule(images, schedule, [lambda chosen, _: chosen.flip(3)])
