"""Makes one batch from its epoch and step. It keeps no state, so any worker can make any batch."""

from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from typing import NamedTuple

import torch

from catalog.errors import BadRecordError, ConfigError
from catalog.image.target import CPU, Target
from catalog.loading.order import Order
from catalog.loading.seeding import global_generators_restored, seed_global_generators
from catalog.mappers.base import BatchMapper, Mapper
from catalog.mappers.collation import Batch, Sample
from catalog.mappers.function import takes_key
from catalog.records import Records
from catalog.records.selection import Selection
from catalog.rng import Stream
from catalog.stopping import checkpoint

#: With even half of all records unreadable, this many draws fail once in four billion times.
_ATTEMPTS = 32


class Step(NamedTuple):
    epoch: int
    step: int


class Made(NamedTuple):
    batch: Batch | list[Sample]
    replaced: list[BadRecordError]


@dataclass(frozen=True, kw_only=True)
class Job:
    records: Records
    mapper: Mapper
    order: Order
    collate: bool
    may_replace: bool
    #: Whether to seed the global generators for each record. Threads cannot: they share them.
    seeds_globals: bool

    def __call__(self, step: Step, target: Target = CPU) -> Made:
        indices, rng = self.order.batch(*step)
        selection = self.records.select(indices)
        mapper = self.mapper
        if not (isinstance(mapper, BatchMapper) and mapper.maps_batches):
            return self._finish(*self._map_each(selection, rng), rng, CPU)

        # Where it can, user code gets CPU tensors, whichever kind of worker runs it.
        target = target if mapper.collates_as_it_maps or target.decodes else CPU
        batch, rejected = self._map_whole(mapper, selection, rng, target)
        if self.collate and mapper.collates_as_it_maps and not rejected:
            return Made(batch, [])
        return self._finish(mapper.split(batch, selection), rejected, rng, target)

    def _map_whole(
        self, mapper: BatchMapper, selection: Selection, rng: Stream, target: Target
    ) -> tuple[Batch, dict[int, BadRecordError]]:
        selection.rejected = {}
        batch = mapper.map_batch(selection, rng, target)
        return {"index": torch.from_numpy(selection.indices)} | batch, selection.rejected

    def _map_each(
        self, selection: Selection, rng: Stream
    ) -> tuple[list[Sample], dict[int, BadRecordError]]:
        samples: list[Sample] = [{} for _ in selection.records]
        rejected = {}
        keyed = takes_key(self.mapper)
        with global_generators_restored() if self.seeds_globals else nullcontext():
            for slot, key in enumerate(rng.keys.tolist()):
                checkpoint()
                if self.seeds_globals:
                    seed_global_generators(key)
                record = dict(selection.records[slot])
                try:
                    sample = self.mapper(record, key=key) if keyed else self.mapper(record)
                except BadRecordError as error:
                    rejected[slot] = selection.error(slot, error.reason)
                    continue
                except Exception as error:
                    error.add_note(f"While mapping {selection.name(slot)}")
                    raise
                if not isinstance(sample, Mapping):
                    raise ConfigError(
                        f"{selection.name(slot)}: the mapper returned {sample!r:.40}, not a dict. "
                        "To reject a record, raise catalog.BadRecordError."
                    )
                samples[slot] = {**sample, "index": int(selection.indices[slot])}
        return samples, rejected

    def _finish(
        self,
        samples: list[Sample],
        rejected: dict[int, BadRecordError],
        rng: Stream,
        target: Target,
    ) -> Made:
        replaced = []
        for slot, error in sorted(rejected.items()):
            if not self.may_replace:
                raise error.with_advice(self._advice())
            samples[slot] = self._substitute(rng[[slot]], error, target)
            replaced.append(error)
        return Made(self.mapper.collate(samples) if self.collate else samples, replaced)

    def _substitute(self, rng: Stream, error: BadRecordError, target: Target) -> Sample:
        """A readable record that the unreadable one's key selects."""
        for attempt in range(_ATTEMPTS):
            draw = rng.fork(f"substitute {attempt}")
            selection = self.records.select(draw.fork("index").integers(len(self.records))[0])
            if isinstance(self.mapper, BatchMapper) and self.mapper.maps_batches:
                batch, rejected = self._map_whole(self.mapper, selection, draw, target)
                samples = self.mapper.split(batch, selection)
            else:
                samples, rejected = self._map_each(selection, draw)
            if not rejected:
                return samples[0]
        raise error.with_advice(
            f"So are {_ATTEMPTS} other records drawn at random. Check the entry's paths and root."
        )

    def _advice(self) -> str:
        if self.order.train:
            return "Repair it, leave it out with a `subset`, or allow substitutes with max_bad."
        return "Repair it, or leave it out with a `subset`. Evaluation never substitutes."
