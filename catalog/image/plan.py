"""What a recipe's draws mean for each image of one batch, on whichever device."""

from functools import partial

import numpy as np

from catalog.image.cpu import render
from catalog.image.decode import Pixels
from catalog.image.geometry import Geometry, Stretch, Window
from catalog.image.header import Encoded
from catalog.image.recipes import Recipe
from catalog.permutation import Indices
from catalog.records.selection import Selection
from catalog.rng import Stream


def is_identity(geometry: Geometry) -> bool:
    """Whether it leaves an image that already has its size as it is."""
    size = geometry.size
    return not geometry.draws and geometry.window([], *size) == Stretch(size).window([], *size)


class Plan:
    def __init__(self, selection: Selection, recipe: Recipe, rng: Stream) -> None:
        self.selection = selection
        self.interpolation = recipe.interpolation
        self.size = recipe.geometry.size
        self.flips = rng.fork("flip").uniform()[:, 0] < recipe.flip
        self._geometry = recipe.geometry
        self._draws = rng.fork("crop").uniform(recipe.geometry.draws)
        self._sizes = np.empty((2, len(selection)), np.int64)
        self._sizes.T[:] = self.size

    def window(self, slot: int, height: int, width: int) -> Window:
        """The window of a slot whose upright image has this size, which is noted too."""
        self._sizes[:, slot] = height, width
        return self._geometry.window(self._draws[slot].tolist(), height, width)

    def render(self, slot: int, image: Encoded | Pixels, planes: Pixels) -> None:
        """Make one slot's `[3, H, W]` pixels on the CPU, or reject the slot."""
        try:
            pixels = render(image, partial(self.window, slot), self.interpolation)
        except ValueError as reason:
            self.selection.reject(slot, reason)
        else:
            planes[:] = (pixels[:, ::-1] if self.flips[slot] else pixels).transpose(2, 0, 1)

    def original_sizes(self) -> Indices:
        return self.selection.original_sizes(self._sizes)
