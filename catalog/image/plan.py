"""What a recipe's draws mean for each image of one batch, on whichever device."""

import numpy as np

from catalog.columnar import table_of
from catalog.image.geometry import Window, Windows, is_identity, window_of
from catalog.image.recipes import Recipe
from catalog.permutation import Indices
from catalog.records.selection import Selection
from catalog.rng import Stream


class Plan:
    def __init__(self, selection: Selection, recipe: Recipe, rng: Stream) -> None:
        self.selection = selection
        self.interpolation = recipe.interpolation
        self.size = recipe.geometry.size
        #: Ready pixels of this size need no resizing.
        self.ready_size = self.size if is_identity(recipe.geometry) else None
        self.flips = np.full(len(selection), False)
        if recipe.flip:
            self.flips = rng.fork("flip").uniform_at(0) < recipe.flip
        self._geometry = recipe.geometry
        self._rng = rng.fork("crop") if recipe.geometry.is_random else rng
        self._sizes = table_of(self.size, len(selection))

    def windows(self, slots: Indices, heights: Indices, widths: Indices) -> Windows:
        """The windows of slots whose upright images have these sizes, which are noted too."""
        self._sizes[0][slots], self._sizes[1][slots] = heights, widths
        return self._geometry.windows(self._rng[slots], heights, widths)

    def window(self, slot: int, height: int, width: int) -> Window:
        """As `windows`, for one slot."""
        self._sizes[:, slot] = height, width
        return window_of(self._geometry, height, width, self._rng[slot : slot + 1])

    def original_sizes(self) -> Indices:
        return self.selection.original_sizes(self._sizes)
