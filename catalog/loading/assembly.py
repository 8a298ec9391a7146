"""Checks a loader's options and puts its parts together."""

import multiprocessing
import operator
from dataclasses import dataclass

import torch

from catalog.errors import ConfigError, require_choice, require_count
from catalog.loading.decoding import choose_target
from catalog.loading.job import Job
from catalog.loading.loader import Loader
from catalog.loading.machine import default_workers, place_in_world
from catalog.loading.order import Order
from catalog.loading.transfer import resolve_device
from catalog.loading.workers import Workers
from catalog.mappers.base import BatchMapper, Mapper
from catalog.records import Records

_GPU_FEEDERS = 2  # One prepares a batch while the other waits for the decoder.


@dataclass(frozen=True, kw_only=True)
class LoaderOptions:
    """The arguments of `build_loader`, as given."""

    batch_size: int
    device: str | int | torch.device
    decode: str
    train: bool
    shuffle: bool | None
    drop_last: bool | None
    seed: int
    workers: int | None
    worker_type: str
    start_method: str | None
    prefetch: int | None
    rank: int | None
    world_size: int | None
    collate: bool
    infinite: bool
    max_bad: int


def assemble(records: Records, mapper: Mapper, options: LoaderOptions) -> Loader:
    workers = _workers(mapper, options)
    max_bad = require_count("max_bad", options.max_bad, 0)
    if isinstance(mapper, BatchMapper):
        mapper.bind(records)
    job = Job(
        records=records,
        mapper=mapper,
        order=_order(records, options),
        collate=options.collate,
        may_replace=options.train and max_bad > 0,
        seeds_globals=workers.processes,
    )
    return Loader(job, workers, infinite=options.infinite, max_bad=max_bad)


def _order(records: Records, options: LoaderOptions) -> Order:
    rank, world_size = place_in_world(options.rank, options.world_size)
    if not hasattr(options.seed, "__index__"):
        raise ConfigError(f"seed must be a whole number, not {options.seed!r}.")
    order = Order(
        size=len(records),
        batch_size=require_count("batch_size", options.batch_size, 1),
        rank=rank,
        world_size=world_size,
        seed=operator.index(options.seed),
        train=options.train,
        shuffle=options.train if options.shuffle is None else bool(options.shuffle),
        drop_last=options.train if options.drop_last is None else bool(options.drop_last),
    )
    if order.train and not order.steps:
        remedy = (
            "Lower batch_size, or pass drop_last=False" if order.drop_last else "Use fewer ranks"
        )
        raise ConfigError(
            f"its {order.size:,} records do not fill one batch of {order.batch_size} "
            f"for {world_size} rank(s). {remedy}."
        )
    return order


def _workers(mapper: Mapper, options: LoaderOptions) -> Workers:
    processes = (
        require_choice("worker_type", options.worker_type, ("thread", "process")) != "thread"
    )
    target = choose_target(options.decode, resolve_device(options.device), mapper, processes)
    count = options.workers
    if count is None:
        count = min(default_workers(), _GPU_FEEDERS) if target.decodes else default_workers()
    count = require_count("workers", count, 0)
    method = options.start_method
    if method is not None:
        method = require_choice("start_method", method, multiprocessing.get_all_start_methods())
    ahead = count + 2 if options.prefetch is None else options.prefetch
    return Workers(
        count=count,
        processes=processes,
        start_method=method,
        prefetch=require_count("prefetch", ahead, 1),
        target=target,
    )
