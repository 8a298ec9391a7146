"""Members interleaved in exact proportion to their weights."""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from catalog.errors import ConfigError
from catalog.permutation import Indices
from catalog.records.concat import ConcatView
from catalog.records.view import Places, View

_LONGEST = 10**15  # Positions run on through the epochs, and must fit 64 bits.


class MixView:
    """Lasts until every member has been seen whole; the others start again meanwhile.

    Each member takes evenly spaced turns among those that earlier members leave, as the pixels
    of a line do in Bresenham's algorithm. Any `sum(weights)` consecutive positions therefore
    hold exactly `weights[m]` records of member m.
    """

    def __init__(self, members: Sequence[View], weights: Sequence[int]) -> None:
        self._together = ConcatView(members)
        self.shards = self._together.shards
        self.sizes = np.array([*map(len, members)])
        self._weights = weights
        self._totals = [*accumulate(reversed(weights))][::-1]  # Of each member and all later ones.
        self._length = sum(weights) * int((-(-self.sizes // weights)).max())
        if self._length > _LONGEST:
            raise ConfigError(
                f"showing every member whole would take {self._length:,} records, more than "
                f"{_LONGEST:,}. Bring its weights closer to its members' sizes."
            )

    def __len__(self) -> int:
        return self._length

    def turns(self, positions: Indices) -> tuple[Indices, Indices]:
        """For each position, however large: its member, and how many turns that has had."""
        members, turns = np.full(len(positions), -1), np.zeros_like(positions)
        for member, (weight, total) in enumerate(zip(self._weights, self._totals, strict=True)):
            before = _scaled(positions, weight, total)
            is_own = (members < 0) & (_scaled(positions + 1, weight, total) > before)
            members[is_own], turns[is_own] = member, before[is_own]
            positions = positions - before
        return members, turns

    def position(self, member: int, turns: Indices) -> Indices:
        """The inverse of `turns`."""
        positions = -_scaled(-turns - 1, self._totals[member], self._weights[member]) - 1
        for earlier in reversed(range(member)):
            positions = _scaled(positions, self._totals[earlier], self._totals[earlier + 1])
        return positions

    def locate(self, positions: Indices) -> Places:
        members, turns = self.turns(positions)
        starts = self.sizes.cumsum() - self.sizes
        return self._together.locate(starts[members] + turns % self.sizes[members])

    def describe(self) -> object:
        return {"mix": list(self._weights), "of": self._together.describe()}


def _scaled(values: Indices, times: int, over: int) -> Indices:
    """values * times // over, without overflow."""
    whole, rest = np.divmod(values, over)
    return whole * times + rest * times // over
