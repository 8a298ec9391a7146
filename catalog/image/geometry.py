"""Decides which part of each image becomes the output. No pixel is touched here."""

from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from catalog.core.columnar import SMALL, arange, table_of
from catalog.core.rng import Indices, KeyedRng

Size = tuple[int, int]  #: Height and width.
#: `[10, N]`: for each image, the fields of its rows' `Span` and then those of its columns'.
Windows = Indices

_ATTEMPTS = 10


class Span(NamedTuple):
    """One axis of a window: cut `length` pixels from `start`, resize them, keep a part."""

    start: float  #: Whole numbers, except in an image that was decoded at a reduced scale.
    length: float
    resized: int
    offset: int
    kept: int


class Window(NamedTuple):
    rows: Span
    columns: Span


class Geometry(Protocol):
    is_random: ClassVar[bool]

    @property
    def size(self) -> Size: ...

    def windows(self, rng: KeyedRng, heights: Indices, widths: Indices) -> Windows:
        """The windows of upright images with these sizes. `rng` has a key for each."""


def window_of(geometry: Geometry, height: int, width: int, rng: KeyedRng | None = None) -> Window:
    """The window of one image. Only a random geometry needs `rng`."""
    sizes = np.array([height]), np.array([width])
    return window_at(geometry.windows(rng or KeyedRng.of_key(0), *sizes), 0)


def window_at(windows: Windows, position: int) -> Window:
    fields = windows[:, position].tolist()
    return Window(Span(*fields[:5]), Span(*fields[5:]))


def is_identity(geometry: Geometry) -> bool:
    """Whether it leaves an image that already has its size as it is."""
    if isinstance(geometry, CenterCrop):
        return geometry.resize == min(geometry.size)
    return isinstance(geometry, Stretch)


@dataclass(frozen=True)
class Stretch:
    """The whole image, whatever its shape."""

    size: Size
    is_random: ClassVar[bool] = False

    def windows(self, rng: KeyedRng, heights: Indices, widths: Indices) -> Windows:
        return _boxes(0, 0, heights, widths, self.size)


@dataclass(frozen=True)
class CenterCrop:
    """Resize the short side to `resize`, then keep the middle. It rounds as torchvision does."""

    size: Size
    resize: int
    is_random: ClassVar[bool] = False

    def windows(self, rng: KeyedRng, heights: Indices, widths: Indices) -> Windows:
        def span(lengths: Indices, kept: int) -> list[Indices | int]:
            resized = self.resize * lengths // np.minimum(heights, widths)
            return [0, lengths, resized, _rounded((resized - kept) / 2), kept]

        return table_of(span(heights, self.size[0]) + span(widths, self.size[1]), len(heights))


@dataclass(frozen=True)
class RandomResizedCrop:
    """A box with a random share of the area and a random shape, distributed as torchvision's.

    Draws 0 and 1 place the box. Each attempt takes the next two, for its area and its shape.
    Saved loader states rely on that.
    """

    size: Size
    scale: tuple[float, float] = (0.08, 1.0)
    ratio: tuple[float, float] = (3 / 4, 4 / 3)
    is_random: ClassVar[bool] = True

    def windows(self, rng: KeyedRng, heights: Indices, widths: Indices) -> Windows:
        rows, columns = self._first_fits(rng, heights, widths)
        tops = (rng.uniform_at(0) * (heights - rows + 1)).astype(np.int64)
        lefts = (rng.uniform_at(1) * (widths - columns + 1)).astype(np.int64)
        if (
            not rows.all()
        ):  # Where nothing fitted, take the largest central box of an allowed shape.
            failed, (narrowest, widest) = rows == 0, self.ratio
            rows[failed] = np.maximum(1, np.minimum(heights, _rounded(widths / narrowest)))[failed]
            columns[failed] = np.maximum(1, np.minimum(widths, _rounded(heights * widest)))[failed]
            tops[failed] = ((heights - rows) // 2)[failed]
            lefts[failed] = ((widths - columns) // 2)[failed]
        return _boxes(tops, lefts, rows, columns, self.size)

    def _first_fits(
        self, rng: KeyedRng, heights: Indices, widths: Indices
    ) -> tuple[Indices, Indices]:
        """The sides of each image's first attempt that fits into it, or zeros."""
        (least, most), (narrowest, widest) = self.scale, self.ratio
        best_rows, best_columns = heights * 0, widths * 0
        pending, tried = arange(len(heights)), 0
        while len(pending) and tried < _ATTEMPTS:
            # As many attempts at once as keep the arrays small enough for NumPy to keep the GIL.
            count = min(max(SMALL // len(pending), 1), _ATTEMPTS - tried)
            images = pending.repeat(count)
            draws = 2 + 2 * (tried + arange(len(images)) % count)
            keys, height, width = rng[images], heights[images], widths[images]
            areas = height * width * (least + (most - least) * keys.uniform_at(draws))
            ratios = narrowest * (widest / narrowest) ** keys.uniform_at(draws + 1)
            rows, columns = _rounded(np.sqrt(areas / ratios)), _rounded(np.sqrt(areas * ratios))
            fits = (rows > 0) & (rows <= height) & (columns > 0) & (columns <= width)
            # The last value that is assigned to a place stays, so go backwards.
            found = images[fits][::-1]
            best_rows[found], best_columns[found] = rows[fits][::-1], columns[fits][::-1]
            pending, tried = pending[best_rows[pending] == 0], tried + count
        return best_rows, best_columns


def _rounded(values: NDArray[Any]) -> Indices:
    """Halves go to the even neighbour, as with Python's `round`."""
    return np.rint(values).astype(np.int64)


def _boxes(
    tops: Indices | int, lefts: Indices | int, heights: Indices, widths: Indices, size: Size
) -> Windows:
    """Windows that resize each box to `size`."""
    rows = [tops, heights, size[0], 0, size[0]]
    columns = [lefts, widths, size[1], 0, size[1]]
    return table_of(rows + columns, len(heights))
