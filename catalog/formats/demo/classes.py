"""Ten classes of 32x32 pictures: one shape, in one of five colours, on a shade of grey."""

from collections.abc import Iterator
from itertools import product

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from catalog.config.class_lists import Classes
from catalog.formats.demo.drawing import COLOURS, SEED, corners
from catalog.formats.labelled import labelled_rows
from catalog.permutation import Indices
from catalog.rng import Stream
from catalog.storage.pixels import pixel_array

_CANVAS = 64
_KINDS = [*product(("red", "yellow", "green", "blue", "purple"), ("circle", "star"))]
CLASSES = Classes.named(map(" ".join, _KINDS))


def draw_classes(ids: Indices) -> Iterator[pa.RecordBatch]:
    """The classes take turns, so any ten consecutive rows hold all of them."""
    labels = ids % len(_KINDS)
    draws = Stream.of_records(SEED, 0, ids).fork("classes").uniform(5).tolist()
    pixels = np.stack([*map(_picture, labels.tolist(), draws)]).transpose(0, 3, 1, 2)
    yield labelled_rows(pixel_array(pixels), labels, CLASSES)


def _picture(label: int, draws: list[float]) -> NDArray[np.uint8]:
    colour, outline = _KINDS[label]
    x, y, size, turn, shade = draws
    cos, sin = np.cos(2 * np.pi * turn), np.sin(2 * np.pi * turn)
    points = corners(outline) @ [[cos, sin], [-sin, cos]] * (0.28 + 0.07 * size)
    points += (0.4 + 0.2 * x, 0.4 + 0.2 * y)
    canvas = Image.new("RGB", (_CANVAS, _CANVAS), (int(20 + 215 * shade),) * 3)
    ImageDraw.Draw(canvas).polygon((points * _CANVAS).ravel().tolist(), fill=COLOURS[colour])
    return np.asarray(canvas.reduce(2))
