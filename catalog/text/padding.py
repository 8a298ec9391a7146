"""From rows of ids to one padded matrix."""

from collections.abc import Sequence
from itertools import chain

import numpy as np
from numpy.typing import NDArray


def pad(
    rows: Sequence[Sequence[int]], fill: int, *, width: int | None = None, side: str = "right"
) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
    """The ids, and where they are real. No row may exceed `width`, by default the longest's."""
    lengths = np.fromiter(map(len, rows), np.int64, len(rows))[:, None]
    width = int(lengths.max()) if width is None else width
    # The padding id may also be a real token, so the mask comes from lengths, not from the ids.
    real = np.arange(width) < lengths if side == "right" else np.arange(width) >= width - lengths
    ids = np.full(real.shape, fill, np.int64)
    ids[real] = np.fromiter(chain.from_iterable(rows), np.int64, int(lengths.sum()))
    return ids, real
