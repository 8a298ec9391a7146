"""Computes each image's crop and resize, called its window, from the image's size alone."""

from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from catalog.core.columnar import SMALL, arange, table_of
from catalog.core.rng import Indices, KeyedRng

Size = tuple[int, int]  #: Height and width.
#: `[10, N]`, with a column per image: the five fields of its row `Span`, then of its column `Span`.
Windows = Indices

_ATTEMPTS = 10


class Span(NamedTuple):
    """What a window does along one axis of the image: crop, resize, then crop again."""

    start: float  #: Where the first crop starts. Fractional only after a reduced-scale decode.
    length: float  #: The length of the first crop, in source pixels.
    resized: int  #: The length to which that crop is resized.
    offset: int  #: Where the second crop starts, in resized pixels.
    kept: int  #: The length of the second crop, and thus of the output.


class Window(NamedTuple):
    rows: Span
    columns: Span


class Geometry(Protocol):
    """Chooses the part of each image that is resized into the output.

    A geometry sees sizes and no pixels. It runs before decoding, so that the decoder can skip
    what lies outside the window, and the CPU and GPU paths crop alike.
    """

    #: Whether `windows` draws from `rng`. If not, it must ignore `rng`.
    is_random: ClassVar[bool]

    @property
    def size(self) -> Size:
        """The height and width of every output."""

    def windows(self, rng: KeyedRng, heights: Indices, widths: Indices) -> Windows:
        """Compute the windows of N images. It must accept any positive size.

        An image's window may depend only on its own size and key, and not on the rest of the
        batch. Otherwise resumed runs and other world sizes would give different pixels.

        Args:
            rng: One key per image.
            heights: `[N]`, after EXIF orientation is applied.
            widths: `[N]`, likewise.

        Returns:
            int64 `[10, N]`; see `Windows`. Each span's first crop lies inside the image, its
            second crop lies inside `resized`, and `kept` equals `size` on that axis.
        """


def window_of(geometry: Geometry, height: int, width: int, rng: KeyedRng | None = None) -> Window:
    """The window of one image. Only a random geometry needs `rng`."""
    sizes = np.array([height]), np.array([width])
    return window_at(geometry.windows(rng or KeyedRng.of_key(0), *sizes), 0)


def window_at(windows: Windows, position: int) -> Window:
    fields = windows[:, position].tolist()
    return Window(Span(*fields[:5]), Span(*fields[5:]))


def is_identity(geometry: Geometry) -> bool:
    """Whether `geometry` leaves an image unchanged if it already has the output size."""
    if isinstance(geometry, CenterCrop):
        return geometry.resize == min(geometry.size)
    return isinstance(geometry, Stretch)


@dataclass(frozen=True)
class Stretch:
    """Resize the whole image to `size`, without keeping its aspect ratio."""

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
    """Crop a box of random area and aspect ratio, with torchvision's distribution.

    Random draws 0 and 1 position the box. Each attempt uses the next two, for its area and its
    ratio. Keep this order, or runs resumed from saved states would get different crops.
    """

    size: Size
    scale: tuple[float, float] = (0.08, 1.0)
    ratio: tuple[float, float] = (3 / 4, 4 / 3)
    is_random: ClassVar[bool] = True

    def windows(self, rng: KeyedRng, heights: Indices, widths: Indices) -> Windows:
        rows, columns = self._first_fits(rng, heights, widths)
        tops = (rng.uniform_at(0) * (heights - rows + 1)).astype(np.int64)
        lefts = (rng.uniform_at(1) * (widths - columns + 1)).astype(np.int64)
        if not rows.all():
            # Where no attempt fitted, take the largest central box with an allowed ratio.
            failed = rows == 0
            narrowest, widest = self.ratio
            rows[failed] = np.maximum(1, np.minimum(heights, _rounded(widths / narrowest)))[failed]
            columns[failed] = np.maximum(1, np.minimum(widths, _rounded(heights * widest)))[failed]
            tops[failed] = ((heights - rows) // 2)[failed]
            lefts[failed] = ((widths - columns) // 2)[failed]
        return _boxes(tops, lefts, rows, columns, self.size)

    def _first_fits(
        self, rng: KeyedRng, heights: Indices, widths: Indices
    ) -> tuple[Indices, Indices]:
        """The height and width of the first random box that fits each image. Zeros if none does."""
        least, most = self.scale
        narrowest, widest = self.ratio
        best_rows, best_columns = heights * 0, widths * 0
        pending = arange(len(heights))
        tried = 0
        while len(pending) and tried < _ATTEMPTS:
            # Try several attempts at once, but stay below the size at which NumPy releases the GIL.
            count = min(max(SMALL // len(pending), 1), _ATTEMPTS - tried)
            images = pending.repeat(count)
            draws = 2 + 2 * (tried + arange(len(images)) % count)
            keys = rng[images]
            height, width = heights[images], widths[images]
            areas = height * width * (least + (most - least) * keys.uniform_at(draws))
            ratios = narrowest * (widest / narrowest) ** keys.uniform_at(draws + 1)
            rows, columns = _rounded(np.sqrt(areas / ratios)), _rounded(np.sqrt(areas * ratios))
            fits = (rows > 0) & (rows <= height) & (columns > 0) & (columns <= width)
            # With repeated indices the last assignment wins, so reverse to keep the first fit.
            found = images[fits][::-1]
            best_rows[found], best_columns[found] = rows[fits][::-1], columns[fits][::-1]
            pending = pending[best_rows[pending] == 0]
            tried += count
        return best_rows, best_columns


def _rounded(values: NDArray[Any]) -> Indices:
    """Round halves to even, as Python's `round` does."""
    return np.rint(values).astype(np.int64)


def _boxes(
    tops: Indices | int, lefts: Indices | int, heights: Indices, widths: Indices, size: Size
) -> Windows:
    """Windows that resize each box to `size`."""
    rows = [tops, heights, size[0], 0, size[0]]
    columns = [lefts, widths, size[1], 0, size[1]]
    return table_of(rows + columns, len(heights))
