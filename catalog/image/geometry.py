"""Decides which part of an image becomes the output. No pixel is touched here.

A geometry draws its random numbers for a whole batch, before any size is known, and turns one
row of them into a window once an image's header has been read.
"""

import math
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Protocol

Size = tuple[int, int]  #: Height and width.


class Span(NamedTuple):
    """One axis of a window: cut `length` pixels from `start`, resize them, keep a part."""

    start: float  #: Whole numbers, except in an image that was decoded at a reduced scale.
    length: float
    resized: int
    offset: int
    kept: int

    @classmethod
    def all_of(cls, start: int, length: int, resized: int) -> "Span":
        return cls(start, length, resized, 0, resized)


class Window(NamedTuple):
    rows: Span
    columns: Span


class Geometry(Protocol):
    #: How many uniform numbers `window` needs.
    draws: ClassVar[int]

    @property
    def size(self) -> Size: ...

    def window(self, draws: list[float], height: int, width: int) -> Window: ...


@dataclass(frozen=True)
class Stretch:
    """The whole image, whatever its shape."""

    size: Size
    draws: ClassVar[int] = 0

    def window(self, draws: list[float], height: int, width: int) -> Window:
        return Window(Span.all_of(0, height, self.size[0]), Span.all_of(0, width, self.size[1]))


@dataclass(frozen=True)
class CenterCrop:
    """Resize the short side to `resize`, then keep the middle. It rounds as torchvision does."""

    size: Size
    resize: int
    draws: ClassVar[int] = 0

    def window(self, draws: list[float], height: int, width: int) -> Window:
        def span(length: int, kept: int) -> Span:
            resized = self.resize * length // min(height, width)
            return Span(0, length, resized, round((resized - kept) / 2), kept)

        return Window(span(height, self.size[0]), span(width, self.size[1]))


@dataclass(frozen=True)
class RandomResizedCrop:
    """A box with a random share of the area and a random shape, distributed as torchvision's."""

    size: Size
    scale: tuple[float, float] = (0.08, 1.0)
    ratio: tuple[float, float] = (3 / 4, 4 / 3)
    draws: ClassVar[int] = 22  # The position, then ten attempts at an area and a shape.

    def window(self, draws: list[float], height: int, width: int) -> Window:
        (least, most), (narrowest, widest) = self.scale, self.ratio
        for attempt in range(2, self.draws, 2):
            area = height * width * (least + (most - least) * draws[attempt])
            ratio = narrowest * (widest / narrowest) ** draws[attempt + 1]
            rows, columns = round(math.sqrt(area / ratio)), round(math.sqrt(area * ratio))
            if 0 < rows <= height and 0 < columns <= width:
                top = int(draws[0] * (height - rows + 1))
                left = int(draws[1] * (width - columns + 1))
                break
        else:  # Nothing fitted: take the largest central box of an allowed shape.
            rows = max(1, min(height, round(width / narrowest)))
            columns = max(1, min(width, round(height * widest)))
            top, left = (height - rows) // 2, (width - columns) // 2
        return Window(
            Span.all_of(top, rows, self.size[0]), Span.all_of(left, columns, self.size[1])
        )
