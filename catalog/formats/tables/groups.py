"""Finds the rows that show the same image or clip, in about 50 bytes a row."""

from collections.abc import Iterable
from hashlib import blake2b

import numpy as np

from catalog.permutation import Indices
from catalog.storage.shard import NO_ROW


class Groups:
    def __init__(self) -> None:
        # Of 128 bits: with 64, two of a billion images would collide in one table of forty.
        self._hashes = bytearray()

    def add(self, identities: Iterable[str]) -> None:
        self._hashes += b"".join(
            [blake2b(text.encode(), digest_size=16).digest() for text in identities]
        )

    def links(self) -> tuple[Indices, Indices] | None:
        """For each row, its group's first row and the next one. None if no two rows agree."""
        high, low = np.frombuffer(self._hashes, np.uint64).reshape(-1, 2).T
        ordered = np.sort(high)
        if not (ordered[1:] == ordered[:-1]).any():
            return None
        del ordered
        order = np.lexsort((low, high))  # Stable, so a group's rows stay in the file's order.
        opens = np.zeros(len(order), bool)
        opens[0] = True
        for half in (high, low):
            ordered = half[order]
            opens[1:] |= ordered[1:] != ordered[:-1]
        del high, low, half, ordered
        self._hashes = bytearray()

        first, following = np.empty_like(order), np.empty_like(order)
        first[order] = order[opens][opens.cumsum() - 1]
        following[order[:-1]] = order[1:]
        following[order[np.roll(opens, -1)]] = NO_ROW
        return first, following
