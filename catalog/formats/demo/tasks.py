"""The demo data for classification, for video, and for noun prompts."""

import io
from collections.abc import Iterator
from itertools import permutations, product

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from catalog.core.rng import Indices, KeyedRng, derive, permute
from catalog.formats.classes import Classes
from catalog.formats.demo.scenes import (
    BACKGROUNDS,
    COLOURS,
    OUTLINES,
    SEED,
    corners,
    halved_jpeg,
    with_article,
)
from catalog.formats.labelled import labelled_rows
from catalog.storage.ipc import pixel_array

_CLASS_CANVAS = 64
_KINDS = [*product(("red", "yellow", "green", "blue", "purple"), ("circle", "star"))]
CLASSES = Classes.named(map(" ".join, _KINDS))

DIRECTIONS = {"left": (-1, 0), "right": (1, 0), "up": (0, -1), "down": (0, 1)}
_SPEEDS = {"slowly": 0.5, "quickly": 1.0}
#: A frame's feature vector has a 0 or 1 for each of these, then its velocity and its position.
MARKS = (*COLOURS, *OUTLINES, *BACKGROUNDS)
_FRAMES = range(8, 25)
_NOISE = 0.1
_CLIP_SENTENCES = (
    "{shape} moves {direction} {speed} on a {background} background",
    "on a {background} background, {shape} is {speed} going {direction}",
)

_THING_CANVAS = 192
_Points = list[tuple[float, float]]


def draw_classes(ids: Indices) -> Iterator[pa.RecordBatch]:
    """Labelled 32x32 images. Labels cycle, so any ten consecutive rows hold all ten classes."""
    labels = ids % len(_KINDS)
    draws = KeyedRng.of_records(SEED, 0, ids).fork("classes").uniform(5).tolist()
    pixels = np.stack([*map(_class_picture, labels.tolist(), draws)]).transpose(0, 3, 1, 2)
    yield labelled_rows(pixel_array(pixels), labels, CLASSES)


def _class_picture(label: int, draws: list[float]) -> NDArray[np.uint8]:
    colour, outline = _KINDS[label]
    x, y, size, turn, shade = draws
    cos, sin = np.cos(2 * np.pi * turn), np.sin(2 * np.pi * turn)
    points = corners(outline) @ [[cos, sin], [-sin, cos]] * (0.28 + 0.07 * size)
    points += (0.4 + 0.2 * x, 0.4 + 0.2 * y)
    canvas = Image.new("RGB", (_CLASS_CANVAS, _CLASS_CANVAS), (int(20 + 215 * shade),) * 3)
    ImageDraw.Draw(canvas).polygon((points * _CLASS_CANVAS).ravel().tolist(), fill=COLOURS[colour])
    return np.asarray(canvas.reduce(2))


def draw_clips(ids: Indices) -> Iterator[pa.RecordBatch]:
    """Captioned frame features of a moving shape. No clip occurs twice, in any split."""
    clips = [*product(COLOURS, OUTLINES, BACKGROUNDS, DIRECTIONS, _SPEEDS)]
    rng = KeyedRng.of_records(SEED, 0, ids)
    width = len(MARKS) + 4
    lengths = _FRAMES.start + rng.fork("frames").integers(len(_FRAMES))[:, 0]
    noises = (2 * rng.fork("noise").uniform(_FRAMES.stop * width) - 1) * _NOISE
    captions = []
    features = []
    for number, length, noise in zip(
        permute(ids, len(clips), derive(SEED, "clips")), lengths, noises, strict=True
    ):
        clip = clips[number]
        colour, outline, background, direction, speed = clip
        words = {"background": background, "direction": direction, "speed": speed}
        shape = with_article(f"{colour} {outline}")
        captions.append([sentence.format(shape=shape, **words) for sentence in _CLIP_SENTENCES])

        velocity = np.multiply(DIRECTIONS[direction], _SPEEDS[speed])
        constant = np.tile([*(mark in clip for mark in MARKS), *velocity], (length, 1))
        frames = np.hstack([constant, np.linspace(-velocity, velocity, length)])
        file = io.BytesIO()
        np.save(file, (frames + noise.reshape(-1, width)[:length]).astype("<f4"))
        features.append(file.getvalue())
    names = [f"clip{number}" for number in ids]
    yield pa.record_batch({"video_id": names, "caption": captions, "features": features})


def _arc(x: float, y: float, radius: float, start: int, stop: int) -> _Points:
    angles = np.radians(np.linspace(start, stop, 25))
    return [*zip(x + radius * np.cos(angles), y + radius * np.sin(angles), strict=True)]


#: Each object's filled polygon and a line that is drawn over it, in coordinates from -1 to 1.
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
_THING_SENTENCES = (
    "{0} to the left of {1} on a {2} background",
    "{1} to the right of {0} on a {2} background",
    "a {2} picture with {0} next to {1}",
)


def draw_things(ids: Indices) -> Iterator[pa.RecordBatch]:
    """Captioned pictures of two everyday objects, whose names suit noun prompts."""
    scenes = [*product(permutations(_THINGS, 2), product(COLOURS, repeat=2), BACKGROUNDS)]
    chosen = permute(ids, len(scenes), derive(SEED, "things"))
    draws = KeyedRng.of_records(SEED, 0, ids).fork("things").uniform(3).tolist()
    images = []
    captions = []
    for number, (wording, *heights) in zip(chosen, draws, strict=True):
        things, colours, background = scenes[number]
        names = [with_article(" ".join(words)) for words in zip(colours, things, strict=True)]
        captions.append(
            [_THING_SENTENCES[int(wording * len(_THING_SENTENCES))].format(*names, background)]
        )
        images.append(_thing_picture(things, colours, background, heights))
    yield pa.record_batch({"image_id": ids, "caption": captions, "image": images})


def _thing_picture(
    things: tuple[str, ...], colours: tuple[str, ...], background: str, heights: list[float]
) -> bytes:
    canvas = Image.new("RGB", (_THING_CANVAS, _THING_CANVAS), BACKGROUNDS[background])
    pen = ImageDraw.Draw(canvas)
    ink = "white" if background == "black" else "black"
    for place, (thing, colour, height) in enumerate(zip(things, colours, heights, strict=True)):
        centre = (0.26 + 0.48 * place, 0.4 + 0.2 * height)
        body, line = ((np.array(part) * 0.21 + centre) * _THING_CANVAS for part in _THINGS[thing])
        pen.polygon(body.ravel().tolist(), fill=COLOURS[colour])
        pen.line(line.ravel().tolist(), fill=ink, width=4, joint="curve")
    return halved_jpeg(canvas)
