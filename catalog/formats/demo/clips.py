"""Clips of one moving shape, as the features that an ideal video encoder might give."""

import io
from collections.abc import Iterator
from itertools import product

import numpy as np
import pyarrow as pa

from catalog.formats.demo.drawing import BACKGROUNDS, COLOURS, OUTLINES, SEED, with_article
from catalog.permutation import Indices, permute
from catalog.rng import Stream, derive

DIRECTIONS = {"left": (-1, 0), "right": (1, 0), "up": (0, -1), "down": (0, 1)}
SPEEDS = {"slowly": 0.5, "quickly": 1.0}
#: A frame marks those of these that it shows; its velocity and its position follow.
MARKS = (*COLOURS, *OUTLINES, *BACKGROUNDS)
_FRAMES = range(8, 25)
_NOISE = 0.1
_SENTENCES = (
    "{shape} moves {direction} {speed} on a {background} background",
    "on a {background} background, {shape} is {speed} going {direction}",
)


def draw_clips(ids: Indices) -> Iterator[pa.RecordBatch]:
    """No clip occurs twice, within a split or across them."""
    clips = [*product(COLOURS, OUTLINES, BACKGROUNDS, DIRECTIONS, SPEEDS)]
    rng, width = Stream.of_records(SEED, 0, ids), len(MARKS) + 4
    lengths = _FRAMES.start + rng.fork("frames").integers(len(_FRAMES))[:, 0]
    noises = (2 * rng.fork("noise").uniform(_FRAMES.stop * width) - 1) * _NOISE
    captions, features = [], []
    for number, length, noise in zip(
        permute(ids, len(clips), derive(SEED, "clips")), lengths, noises, strict=True
    ):
        colour, outline, background, direction, speed = clip = clips[number]
        words = {"background": background, "direction": direction, "speed": speed}
        shape = with_article(f"{colour} {outline}")
        captions.append([sentence.format(shape=shape, **words) for sentence in _SENTENCES])

        velocity = np.multiply(DIRECTIONS[direction], SPEEDS[speed])
        constant = np.tile([*(mark in clip for mark in MARKS), *velocity], (length, 1))
        frames = np.hstack([constant, np.linspace(-velocity, velocity, length)])
        file = io.BytesIO()
        np.save(file, (frames + noise.reshape(-1, width)[:length]).astype("<f4"))
        features.append(file.getvalue())
    names = [f"clip{number}" for number in ids]
    yield pa.record_batch({"video_id": names, "caption": captions, "features": features})
