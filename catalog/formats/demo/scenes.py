"""Scenes of two coloured shapes, with four true captions each."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import permutations, product

import numpy as np
import pyarrow as pa
from PIL import Image, ImageDraw

from catalog.formats.demo.drawing import (
    BACKGROUNDS,
    COLOURS,
    OUTLINES,
    SEED,
    corners,
    halved_jpeg,
    with_article,
)
from catalog.permutation import Indices, permute
from catalog.rng import Stream, derive

_CANVAS = 192
#: How the first shape stands to the second, and the second to the first.
_RELATIONS = {"row": ("to the left of", "to the right of"), "column": ("above", "below")}
_SENTENCES = (
    "{one} {relation} {other} on a {background} background",
    "on a {background} background, {one} is {relation} {other}",
    "a {background} picture with {one} {relation} {other}",
    "there is {one} {relation} {other}, and the background is {background}",
)


@dataclass(frozen=True)
class Scene:
    shapes: tuple[tuple[str, str], ...]  #: Two pairs of colour and outline.
    layout: str
    background: str

    def picture(self, draws: list[float]) -> bytes:
        canvas = Image.new("RGB", (_CANVAS, _CANVAS), BACKGROUNDS[self.background])
        for place, (colour, outline) in enumerate(self.shapes):
            along, across, size = draws[3 * place : 3 * place + 3]
            centre = (0.23 + 0.48 * place + 0.06 * along, 0.42 + 0.16 * across)
            centre = centre if self.layout == "row" else centre[::-1]
            points = (centre + corners(outline) * (0.15 + 0.04 * size)) * _CANVAS
            ImageDraw.Draw(canvas).polygon(points.ravel().tolist(), fill=COLOURS[colour])
        return halved_jpeg(canvas)

    def captions(self, draws: list[float]) -> list[str]:
        names = [with_article(" ".join(shape)) for shape in self.shapes]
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


def choose_scenes(ids: Indices) -> list[Scene]:
    """Different ids give different scenes."""
    pairs = permutations(product(COLOURS, OUTLINES), 2)
    scenes = [*product(pairs, _RELATIONS, BACKGROUNDS)]
    return [Scene(*scenes[n]) for n in permute(ids, len(scenes), derive(SEED, "scenes"))]


def draw_scenes(ids: Indices) -> Iterator[pa.RecordBatch]:
    """No scene occurs twice, within a split or across them, so each caption has one image."""
    for some in np.array_split(ids, 10):
        chosen = choose_scenes(some)
        rng = Stream.of_records(SEED, 0, some)
        wording = rng.fork("captions").uniform(len(_SENTENCES)).tolist()
        placing = rng.fork("pictures").uniform(6).tolist()
        yield pa.record_batch(
            {
                "image_id": some,
                "caption": list(map(Scene.captions, chosen, wording)),
                "image": list(map(Scene.picture, chosen, placing)),
            }
        )
