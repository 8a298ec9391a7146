"""A keyed permutation of range(size) that needs no array of that size.

Saved loader states and `fraction` subsets rely on this exact order, so it must never change.
"""

import math

import numpy as np
from numpy.typing import NDArray

from catalog.rng import Keys, derive, scramble

Indices = NDArray[np.int64]

_ROUNDS = 8  # Even, so that the two halves end in their own places.
_SHORTEST_SIDE = 4  # Narrower halves reach too few of the possible orders.


def permute(positions: Indices, size: int, key: int) -> Indices:
    """Where the permutation of range(size) that `key` selects sends each of `positions`.

    A Feistel network permutes the smallest near-square grid that holds `size` cells. Cells that
    land outside go through it again (cycle walking), which on such a grid is rare.
    """
    height = max(math.isqrt(size), _SHORTEST_SIDE)
    width = max(-(-size // height), _SHORTEST_SIDE)
    cells = _feistel(positions.astype(np.uint64), height, width, key)
    while (outside := cells >= size).any():
        cells[outside] = _feistel(cells[outside], height, width, key)
    return cells.astype(np.int64)


def _feistel(cells: Keys, height: int, width: int, key: int) -> Keys:
    sides = np.uint64(height), np.uint64(width)
    left, right = np.divmod(cells, sides[1])
    for turn in range(_ROUNDS):
        noise = scramble(right + np.uint64(derive(key, turn))) >> np.uint64(1)
        left, right = right, (left + noise) % sides[turn % 2]
    permuted: Keys = left * sides[1] + right
    return permuted
