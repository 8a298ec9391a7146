"""Which frames of a video, and which of its captions, make a sample."""

import operator
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from catalog.video.npy import Features

FIELDS = ("start", "end", "caption_indexes")


class Clips(NamedTuple):
    #: Half-open ranges of frames, in the order of use. An end of None is the video's.
    ranges: list[tuple[int, int | None]]
    #: The captions to join into one text. None makes each caption a text of its own.
    caption_indexes: list[int] | None


def clips_in(fields: Mapping[str, Any]) -> Clips:
    """Each of FIELDS is a number, a list or absent. Raises ValueError if they are unusable."""
    starts, ends, indexes = [integers(name, fields.get(name)) for name in FIELDS]
    if starts is None:
        starts = [0] * (1 if ends is None else len(ends))
    if ends is None:
        return Clips([(start, None) for start in starts], indexes)
    if len(starts) != len(ends):
        raise ValueError(f"its clips have {len(starts)} starts but {len(ends)} ends")
    return Clips([*zip(starts, ends, strict=True)], indexes)


def integers(name: str, value: Any) -> list[int] | None:
    """One whole number or any sequence of them, as a list. Negative ones are refused."""
    if value is None:
        return None
    value = value.tolist() if hasattr(value, "tolist") else value
    try:
        numbers = [*map(operator.index, [value] if isinstance(value, int) else value)]
    except TypeError:
        raise ValueError(f"its {name} is {value!r:.60}, not whole numbers") from None
    if numbers and min(numbers) < 0:
        raise ValueError(f"its {name} is {value!r:.60}, but counting starts at 0")
    if numbers and max(numbers) >= 2**63:
        raise ValueError(f"its {name} holds a number of more than 63 bits")
    return numbers


def copy_clips(features: Features, clips: Clips, out: NDArray[np.float32]) -> int:
    """Fills `out` with the clips' frames and then zeros. Returns how many frames are real."""
    filled = 0
    for start, end in clips.ranges:
        frames = features[start:end][: len(out) - filled]
        out[filled : filled + len(frames)] = frames
        filled += len(frames)
    out[filled:] = 0
    return filled
