"""Samplers compute which records each rank gets at each step, without storing any order."""

from dataclasses import dataclass

import numpy as np

from catalog.core.columnar import arange, group_equal
from catalog.core.rng import Indices, KeyedRng, derive, permute
from catalog.records.views import MixView


@dataclass(frozen=True, kw_only=True)
class BatchSampler:
    """Maps an epoch and a step to this rank's record indexes.

    In training, each rank takes its slice of every global batch, so the global batches are the
    same on any world size. In evaluation, each rank takes one contiguous part of the dataset.

    To sample in another way, override `batch` and `substitute`, and return the subclass from
    `_sampler` in factory.py. These two methods must depend only on the fields and on their
    arguments. That is what lets a loader resume from just an epoch and a step.
    """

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
        """The record indexes of one batch, and the random key of each for its augmentation."""
        indices = self._positions(step)
        if self.shuffle:
            indices = permute(indices, self.size, derive(self.seed, epoch, "order"))
        return indices, KeyedRng.of_records(self.seed, epoch, indices)

    def substitute(self, index: int, rng: KeyedRng) -> Indices:
        """Draw one record to replace the unreadable one at `index`."""
        return rng.integers(self.size)[0]

    def _positions(self, step: int) -> Indices:
        """This rank's positions in the epoch, before shuffling."""
        epoch = range(self.size)
        if self.train:
            start = step * self.global_batch
            span = self._share(epoch[start : start + self.global_batch])
        else:
            start = step * self.batch_size
            span = self._share(epoch)[start : start + self.batch_size]
        return arange(len(span), span.start)

    def _share(self, positions: range) -> range:
        """Return this rank's contiguous part of `positions`. The first ranks get any remainder."""
        each, extra = divmod(len(positions), self.world_size)
        start = self.rank * each + min(self.rank, extra)
        return positions[start : start + each + (self.rank < extra)]


@dataclass(frozen=True, kw_only=True)
class MixSampler(BatchSampler):
    """Samples a weighted mix for training.

    Each member dataset is read in repeated passes, independent of the mix's epoch boundaries.
    A pass shows each of the member's records once, in a new order and with new random keys.
    """

    mix: MixView

    def batch(self, epoch: int, step: int) -> tuple[Indices, KeyedRng]:
        dropped = self.size % self.global_batch if self.drop_last else 0
        per_epoch = self.size - dropped
        members, turns = self.mix.turns(epoch * per_epoch + self._positions(step))
        passes, records = np.divmod(turns, self.mix.sizes[members])
        indices = np.empty_like(records)
        keys = np.empty(len(records), np.uint64)
        # Group the batch's records by (pass, member), since each such pair has its own shuffle.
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
        """Draw the substitute from the same member, so that the mix keeps its proportions."""
        [member], _ = self.mix.turns(np.array([index]))
        return self.mix.position(member, rng.integers(self.mix.sizes[member])[0])
