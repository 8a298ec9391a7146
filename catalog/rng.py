"""Keyed random streams: every draw is a function of its key, never of state, thread or timing.

Saved loader states rely on these exact numbers, so the hashes must never change.
"""

import hashlib
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike, NDArray

from catalog import native

Keys = NDArray[np.uint64]

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_FIRST, _SECOND = np.uint64(0xBF58476D1CE4E5B9), np.uint64(0x94D049BB133111EB)
_SHIFTS = np.uint64(30), np.uint64(27), np.uint64(31)
_SPARE_BITS = np.uint64(11)  # A float64 holds 53.


@lru_cache(maxsize=1024)
def derive(*parts: int | str) -> int:
    """One 64-bit key for a tuple such as (seed, epoch, "order")."""
    text = "\0".join(map(str, parts))
    digest = hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=8).digest()
    return int.from_bytes(digest, "little")


def scramble(keys: Keys) -> Keys:
    """SplitMix64's finaliser: a bijection in which every bit depends on every other."""
    if native.kernel:  # One call in place of eight, and a batch needs dozens.
        keys = np.array(keys, np.uint64, order="C")
        native.kernel.scramble(keys)
        return keys
    keys = (keys ^ (keys >> _SHIFTS[0])) * _FIRST
    keys = (keys ^ (keys >> _SHIFTS[1])) * _SECOND
    return keys ^ (keys >> _SHIFTS[2])


@dataclass(frozen=True)
class Stream:
    """Random numbers for a batch: one key, and so one row of draws, for each record.

    A stream has no position. Equal calls give equal numbers; `fork` makes independent ones.
    """

    keys: Keys

    @classmethod
    def of_records(cls, seed: int, epoch: int, indices: ArrayLike) -> "Stream":
        steps = np.asarray(indices).astype(np.uint64) * _GOLDEN
        return cls(scramble(steps + np.uint64(derive(seed, epoch, "records"))))

    @classmethod
    def of_key(cls, key: int) -> "Stream":
        return cls(np.array([key % 2**64], np.uint64))

    def __len__(self) -> int:
        return len(self.keys)

    def __getitem__(self, rows: slice | list[int] | NDArray[np.int64]) -> "Stream":
        return Stream(self.keys[rows])

    def fork(self, name: str | int) -> "Stream":
        return Stream(scramble(self.keys ^ np.uint64(derive(name))))

    def uniform(self, count: int = 1) -> NDArray[np.float64]:
        """`[B, count]` draws from [0, 1)."""
        return (self._bits(count) >> _SPARE_BITS) * 2.0**-53

    def uniform_at(self, positions: ArrayLike) -> NDArray[np.float64]:
        """`[B]`: the draw that `uniform` has at this position, or at each record's own."""
        steps = np.array(positions, np.uint64, ndmin=1) + np.uint64(1)
        return (scramble(self.keys + steps * _GOLDEN) >> _SPARE_BITS) * 2.0**-53

    def integers(self, stop: int, count: int = 1) -> NDArray[np.int64]:
        """`[B, count]` draws from range(stop)."""
        return (self._bits(count) % np.uint64(stop)).astype(np.int64)

    def _bits(self, count: int) -> Keys:
        return scramble(self.keys[:, None] + np.array(range(1, count + 1), np.uint64) * _GOLDEN)
