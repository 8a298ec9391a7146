"""The `demo` format: small drawn scenes with true captions, the same on every machine."""

import io
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import permutations, product

import numpy as np
import pyarrow as pa
from PIL import Image, ImageDraw

from catalog.errors import require_choice
from catalog.formats.source_files import SourceFiles
from catalog.permutation import permute
from catalog.rng import Stream, derive

_SEED = 2024
_SPLITS = {"train": range(3000), "val": range(3000, 3200)}
_SIDE = 96
_CANVAS = 2 * _SIDE  # Drawn large and reduced, for smooth edges.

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
_OUTLINES = {
    "circle": (0, 48, (0.9, 0.9)),
    "square": (45, 4, (1.1, 1.1)),
    "triangle": (-90, 3, (1.1, 1.1)),
    "star": (-90, 10, (1.1, 0.45)),
}
#: How the first shape stands to the second, and the second to the first.
_RELATIONS = {"row": ("to the left of", "to the right of"), "column": ("above", "below")}
_SENTENCES = (
    "{one} {relation} {other} on a {background} background",
    "on a {background} background, {one} is {relation} {other}",
    "a {background} picture with {one} {relation} {other}",
    "there is {one} {relation} {other}, and the background is {background}",
)


@dataclass(frozen=True)
class _Scene:
    shapes: tuple[tuple[str, str], ...]  #: Two pairs of colour and outline.
    layout: str
    background: str

    def picture(self, draws: list[float]) -> bytes:
        canvas = Image.new("RGB", (_CANVAS, _CANVAS), BACKGROUNDS[self.background])
        for place, (colour, outline) in enumerate(self.shapes):
            along, across, size = draws[3 * place : 3 * place + 3]
            centre = (0.23 + 0.48 * place + 0.06 * along, 0.42 + 0.16 * across)
            centre = centre if self.layout == "row" else centre[::-1]
            corners = (centre + _corners(outline) * (0.15 + 0.04 * size)) * _CANVAS
            ImageDraw.Draw(canvas).polygon(corners.ravel().tolist(), fill=COLOURS[colour])
        file = io.BytesIO()
        canvas.reduce(2).save(file, "JPEG", quality=92, subsampling=0)
        return file.getvalue()

    def captions(self, draws: list[float]) -> list[str]:
        names = [f"{'an' if c == 'orange' else 'a'} {c} {outline}" for c, outline in self.shapes]
        subjects = [int(draw < 0.5) for draw in draws]
        return [
            sentence.format(
                one=names[subject],
                relation=_RELATIONS[self.layout][subject],
                other=names[1 - subject],
                background=self.background,
            )
            for sentence, subject in zip(_SENTENCES, subjects, strict=True)
        ]


def draw_demo(source: SourceFiles) -> Iterator[pa.RecordBatch]:
    """No scene occurs twice, within a split or across them, so each caption has one image."""
    ids = np.array(_SPLITS[require_choice("split", source.split or "train", _SPLITS)])
    pairs = permutations(product(COLOURS, _OUTLINES), 2)
    scenes = [_Scene(*parts) for parts in product(pairs, _RELATIONS, BACKGROUNDS)]
    for some in np.array_split(ids, 10):
        chosen = [scenes[n] for n in permute(some, len(scenes), derive(_SEED, "scenes"))]
        rng = Stream.of_records(_SEED, 0, some)
        wording = rng.fork("captions").uniform(len(_SENTENCES)).tolist()
        placing = rng.fork("pictures").uniform(6).tolist()
        yield pa.record_batch(
            {
                "image_id": some,
                "caption": list(map(_Scene.captions, chosen, wording)),
                "image": list(map(_Scene.picture, chosen, placing)),
            }
        )


def _corners(outline: str) -> np.ndarray:
    start, count, radii = _OUTLINES[outline]
    angles = np.radians(start + np.arange(count) * 360 / count)
    return np.stack([np.cos(angles), np.sin(angles)], axis=1) * np.resize(radii, (count, 1))
