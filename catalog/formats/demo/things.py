"""Pictures of two everyday things, whose captions use the words of COCO's classes."""

from collections.abc import Iterator
from itertools import permutations, product

import numpy as np
import pyarrow as pa
from PIL import Image, ImageDraw

from catalog.formats.demo.drawing import BACKGROUNDS, COLOURS, SEED, halved_jpeg, with_article
from catalog.permutation import Indices, permute
from catalog.rng import Stream, derive

_CANVAS = 192
_Points = list[tuple[float, float]]


def _arc(x: float, y: float, radius: float, start: int, stop: int) -> _Points:
    angles = np.radians(np.linspace(start, stop, 25))
    return [*zip(x + radius * np.cos(angles), y + radius * np.sin(angles), strict=True)]


#: Within the square from -1 to 1: a filled body, and a line that is drawn over it.
_THINGS: dict[str, tuple[_Points, _Points]] = {
    "kite": (
        [(0, -1), (0.6, -0.45), (0, 0.5), (-0.6, -0.45)],
        [(-0.6, -0.45), (0.6, -0.45), (0, -0.45), (0, -1), (0, 0.5), (0.25, 0.7), (-0.2, 1)],
    ),
    "clock": (_arc(0, 0, 0.9, 0, 360), [(0, -0.7), (0, 0), (0.45, 0.2)]),
    "umbrella": (_arc(0, 0, 0.95, 180, 360), [(0, 0), *_arc(-0.2, 0.75, 0.2, 0, 180)]),
    "cup": ([(-0.8, -0.6), (0.5, -0.6), (0.4, 0.7), (-0.7, 0.7)], _arc(0.47, 0, 0.4, -90, 90)),
    "bottle": (
        [
            (-0.14, -0.9),
            (0.14, -0.9),
            *_arc(0, 0, 0.4, -70, 0),
            (0.4, 1),
            (-0.4, 1),
            *_arc(0, 0, 0.4, 180, 250),
        ],
        [(-0.2, -0.92), (0.2, -0.92)],
    ),
}
_SENTENCES = (
    "{0} to the left of {1} on a {2} background",
    "{1} to the right of {0} on a {2} background",
    "a {2} picture with {0} next to {1}",
)


def draw_things(ids: Indices) -> Iterator[pa.RecordBatch]:
    scenes = [*product(permutations(_THINGS, 2), product(COLOURS, repeat=2), BACKGROUNDS)]
    chosen = permute(ids, len(scenes), derive(SEED, "things"))
    draws = Stream.of_records(SEED, 0, ids).fork("things").uniform(3).tolist()
    images, captions = [], []
    for number, (wording, *heights) in zip(chosen, draws, strict=True):
        things, colours, background = scenes[number]
        names = [with_article(" ".join(words)) for words in zip(colours, things, strict=True)]
        captions.append([_SENTENCES[int(wording * len(_SENTENCES))].format(*names, background)])
        images.append(_picture(things, colours, background, heights))
    yield pa.record_batch({"image_id": ids, "caption": captions, "image": images})


def _picture(
    things: tuple[str, ...], colours: tuple[str, ...], background: str, heights: list[float]
) -> bytes:
    canvas = Image.new("RGB", (_CANVAS, _CANVAS), BACKGROUNDS[background])
    pen, ink = ImageDraw.Draw(canvas), "white" if background == "black" else "black"
    for place, (thing, colour, height) in enumerate(zip(things, colours, heights, strict=True)):
        centre = (0.26 + 0.48 * place, 0.4 + 0.2 * height)
        body, line = ((np.array(part) * 0.21 + centre) * _CANVAS for part in _THINGS[thing])
        pen.polygon(body.ravel().tolist(), fill=COLOURS[colour])
        pen.line(line.ravel().tolist(), fill=ink, width=4, joint="curve")
    return halved_jpeg(canvas)
