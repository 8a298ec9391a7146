"""Which records each rank gets at each step. It is all arithmetic, with no array of N."""

from dataclasses import dataclass

import numpy as np

from catalog.core.columnar import arange, group_equal
from catalog.core.rng import Indices, KeyedRng, derive, permute
from catalog.records.views import MixView


@dataclass(frozen=True, kw_only=True)
class BatchSampler:
    """In training, ranks slice each global batch. In evaluation, they slice the epoch."""

    size: int
    batch_size: int
    rank: int
    world_size: int
    seed: int
    train: bool
    shuffle: bool
    drop_last: bool

    @property
    def global_batch(self) -> int:
        return self.batch_size * self.world_size

    @property
    def steps(self) -> int:
        """Batches in an epoch. In training it is the same on every rank."""
        if self.train:
            whole, rest = divmod(self.size, self.global_batch)
            return whole + (rest >= self.world_size and not self.drop_last)
        whole, rest = divmod(len(self._share(range(self.size))), self.batch_size)
        return whole + (rest > 0 and not self.drop_last)

    def batch(self, epoch: int, step: int) -> tuple[Indices, KeyedRng]:
        """The record indexes of one batch, and their random keys."""
        indices = self._positions(step)
        if self.shuffle:
            indices = permute(indices, self.size, derive(self.seed, epoch, "order"))
        return indices, KeyedRng.of_records(self.seed, epoch, indices)

    def substitute(self, index: int, rng: KeyedRng) -> Indices:
        """One record that may stand in for the one at `index`."""
        return rng.integers(self.size)[0]

    def _positions(self, step: int) -> Indices:
        if self.train:
            span = self._share(range(self.size)[step * self.global_batch :][: self.global_batch])
        else:
            span = self._share(range(self.size))[step * self.batch_size :][: self.batch_size]
        return arange(len(span), span.start)

    def _share(self, positions: range) -> range:
        """This rank's contiguous part. The first ranks take one more where it is uneven."""
        each, extra = divmod(len(positions), self.world_size)
        start = self.rank * each + min(self.rank, extra)
        return positions[start : start + each + (self.rank < extra)]


@dataclass(frozen=True, kw_only=True)
class MixSampler(BatchSampler):
    """Training on a mix. Members take their turns without regard to where an epoch ends.

    Each passes through all its records, in a new order and with new keys, before it repeats one.
    """

    mix: MixView

    def batch(self, epoch: int, step: int) -> tuple[Indices, KeyedRng]:
        per_epoch = self.size - self.size % self.global_batch * self.drop_last
        members, turns = self.mix.turns(epoch * per_epoch + self._positions(step))
        passes, records = np.divmod(turns, self.mix.sizes[members])
        indices, keys = np.empty_like(records), np.empty(len(records), np.uint64)
        for group, slots in group_equal(passes * len(self.mix.sizes) + members):
            number, member = divmod(group, len(self.mix.sizes))
            own = records[slots]
            if self.shuffle:
                key = derive(self.seed, number, member, "order")
                own = permute(own, int(self.mix.sizes[member]), key)
            indices[slots] = self.mix.position(member, own)
            keys[slots] = KeyedRng.of_records(self.seed, number, indices[slots]).keys
        return indices, KeyedRng(keys)

    def substitute(self, index: int, rng: KeyedRng) -> Indices:
        """From the same member, which keeps the proportions."""
        [member], _ = self.mix.turns(np.array([index]))
        return self.mix.position(member, rng.integers(self.mix.sizes[member])[0])
