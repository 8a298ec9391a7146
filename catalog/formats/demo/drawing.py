"""The colours and outlines that all demo pictures are made of."""

import io

import numpy as np
from numpy.typing import NDArray
from PIL import Image

SEED = 2024

COLOURS = {
    "red": (220, 35, 35),
    "orange": (250, 140, 20),
    "yellow": (245, 220, 30),
    "green": (30, 165, 60),
    "blue": (35, 85, 230),
    "purple": (140, 50, 190),
    "pink": (255, 140, 195),
}
BACKGROUNDS = {"white": (245, 245, 245), "grey": (128, 128, 128), "black": (18, 18, 18)}
#: The angle of the first corner, the number of corners, and their alternating radii.
OUTLINES = {
    "circle": (0, 48, (0.9, 0.9)),
    "square": (45, 4, (1.1, 1.1)),
    "triangle": (-90, 3, (1.1, 1.1)),
    "star": (-90, 10, (1.1, 0.45)),
}


def corners(outline: str) -> NDArray[np.float64]:
    """`[N, 2]` points around the origin."""
    start, count, radii = OUTLINES[outline]
    angles = np.radians(start + np.arange(count) * 360 / count)
    return np.stack([np.cos(angles), np.sin(angles)], axis=1) * np.resize(radii, (count, 1))


def halved_jpeg(canvas: Image.Image) -> bytes:
    """Pictures are drawn large and reduced, for smooth edges."""
    file = io.BytesIO()
    canvas.reduce(2).save(file, "JPEG", quality=92, subsampling=0)
    return file.getvalue()


def with_article(words: str) -> str:
    return f"{'an' if words[0] in 'aeiou' else 'a'} {words}"
