"""Some of another view's records."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from catalog.permutation import Indices, permute
from catalog.records.view import Places, View
from catalog.rng import derive
from catalog.storage.shard import Shard


@dataclass(frozen=True)
class Sample:
    """`count` of `total` positions, drawn without replacement. It holds every smaller sample."""

    total: int
    count: int
    seed: int

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, positions: Indices) -> Indices:
        return permute(positions, self.total, derive(self.seed, "subset"))


@dataclass(frozen=True, eq=False)
class SubsetView:
    parent: View
    chosen: range | Sample | Indices

    @property
    def shards(self) -> Sequence[Shard]:
        return self.parent.shards

    def __len__(self) -> int:
        return len(self.chosen)

    def locate(self, positions: Indices) -> Places:
        if isinstance(self.chosen, range):
            return self.parent.locate(self.chosen.start + positions * self.chosen.step)
        return self.parent.locate(self.chosen[positions])

    def describe(self) -> object:
        chosen: object
        if isinstance(self.chosen, range):
            chosen = [self.chosen.start, self.chosen.stop, self.chosen.step]
        elif isinstance(self.chosen, Sample):
            chosen = {"count": self.chosen.count, "seed": self.chosen.seed}
        else:
            chosen = hashlib.blake2b(np.asarray(self.chosen, "<i8").tobytes()).hexdigest()
        return {"subset": chosen, "of": self.parent.describe()}
