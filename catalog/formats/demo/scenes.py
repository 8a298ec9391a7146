"""Demo scenes of two coloured shapes, with captions and questions about them."""

import io
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import permutations, product

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from catalog.core.rng import Indices, KeyedRng, derive, permute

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
#: For each shape: its first corner's angle, the number of corners, and their alternating radii.
OUTLINES = {
    "circle": (0, 48, (0.9, 0.9)),
    "square": (45, 4, (1.1, 1.1)),
    "triangle": (-90, 3, (1.1, 1.1)),
    "star": (-90, 10, (1.1, 0.45)),
}

_CANVAS = 192
#: For each layout, where the first shape is relative to the second, and the reverse.
_RELATIONS = {"row": ("to the left of", "to the right of"), "column": ("above", "below")}
_SENTENCES = (
    "{one} {relation} {other} on a {background} background",
    "on a {background} background, {one} is {relation} {other}",
    "a {background} picture with {one} {relation} {other}",
    "there is {one} {relation} {other}, and the background is {background}",
)
_PLACES = {"row": ("on the left", "on the right"), "column": ("at the top", "at the bottom")}
_ANSWERS = 10  # VQA accuracy assumes ten answers to each question.


def corners(outline: str) -> NDArray[np.float64]:
    """The outline's `[N, 2]` corner points, centred on the origin."""
    start, count, radii = OUTLINES[outline]
    angles = np.radians(start + np.arange(count) * 360 / count)
    return np.stack([np.cos(angles), np.sin(angles)], axis=1) * np.resize(radii, (count, 1))


def halved_jpeg(canvas: Image.Image) -> bytes:
    """Encode `canvas` at half its size. Drawing large and reducing gives smooth edges."""
    file = io.BytesIO()
    canvas.reduce(2).save(file, "JPEG", quality=92, subsampling=0)
    return file.getvalue()


def with_article(words: str) -> str:
    return f"{'an' if words[0] in 'aeiou' else 'a'} {words}"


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


def _choose_scenes(ids: Indices) -> list[_Scene]:
    """The scene for each id. Different ids give different scenes."""
    pairs = permutations(product(COLOURS, OUTLINES), 2)
    scenes = [*product(pairs, _RELATIONS, BACKGROUNDS)]
    return [_Scene(*scenes[n]) for n in permute(ids, len(scenes), derive(SEED, "scenes"))]


def draw_scenes(ids: Indices) -> Iterator[pa.RecordBatch]:
    """Captioned scenes. No scene repeats, even across splits, so each caption has one image."""
    for chunk in np.array_split(ids, 10):
        chosen = _choose_scenes(chunk)
        rng = KeyedRng.of_records(SEED, 0, chunk)
        wording = rng.fork("captions").uniform(len(_SENTENCES)).tolist()
        placing = rng.fork("pictures").uniform(6).tolist()
        yield pa.record_batch(
            {
                "image_id": chunk,
                "caption": list(map(_Scene.captions, chosen, wording)),
                "image": list(map(_Scene.picture, chosen, placing)),
            }
        )


def draw_questions(ids: Indices) -> Iterator[pa.RecordBatch]:
    scenes = _choose_scenes(ids)
    rng = KeyedRng.of_records(SEED, 0, ids)
    asked = [*map(_ask, scenes, rng.fork("questions").uniform(3).tolist())]
    yield pa.record_batch(
        {
            "image_id": ids,
            "question_id": ids,
            "question": [question for question, _ in asked],
            "answers": [[answer] * _ANSWERS for _, answer in asked],
            "image": [*map(_Scene.picture, scenes, rng.fork("pictures").uniform(6).tolist())],
        }
    )


def _ask(scene: _Scene, draws: list[float]) -> tuple[str, str]:
    """A question about `scene` and its answer, chosen by three uniform random numbers."""
    topic, which, other = draws
    side = int(which < 0.5)
    colour, outline = scene.shapes[side]
    place = _PLACES[scene.layout][side]
    absent = [name for name in COLOURS if all(name != own for own, _ in scene.shapes)]
    is_there = other < 0.5
    sought = colour if is_there else absent[int(which * len(absent))]
    questions = [
        (f"What colour is the shape {place}?", colour),
        (f"Which shape is {place}?", outline),
        ("What colour is the background?", scene.background),
        (f"Is there {with_article(sought)} shape?", "yes" if is_there else "no"),
    ]
    return questions[int(topic * len(questions))]
