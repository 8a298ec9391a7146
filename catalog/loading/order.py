"""Which records each rank gets at each step. It is all arithmetic, with no array of N."""

from dataclasses import dataclass

import numpy as np

from catalog.permutation import Indices, permute
from catalog.rng import Stream, derive


@dataclass(frozen=True, kw_only=True)
class Order:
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

    def batch(self, epoch: int, step: int) -> tuple[Indices, Stream]:
        """The record indexes of one batch, and their random keys."""
        if self.train:
            span = self._share(range(self.size)[step * self.global_batch :][: self.global_batch])
        else:
            span = self._share(range(self.size))[step * self.batch_size :][: self.batch_size]
        indices = np.arange(span.start, span.stop)
        if self.shuffle:
            indices = permute(indices, self.size, derive(self.seed, epoch, "order"))
        return indices, Stream.of_records(self.seed, epoch, indices)

    def _share(self, positions: range) -> range:
        """This rank's contiguous part. The first ranks take one more where it is uneven."""
        each, extra = divmod(len(positions), self.world_size)
        start = self.rank * each + min(self.rank, extra)
        return positions[start : start + each + (self.rank < extra)]
