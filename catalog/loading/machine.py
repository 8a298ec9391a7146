"""What the machine and torch.distributed say about this process."""

import os

import torch
import torch.distributed as dist

from catalog.cores import usable_cores
from catalog.errors import ConfigError, require_count

_MOST_DEFAULT_WORKERS = 16  # Each holds a batch, so memory grows with them.


def has_process_group() -> bool:
    return dist.is_available() and dist.is_initialized()


def place_in_world(rank: int | None, world_size: int | None) -> tuple[int, int]:
    """The rank and world size that are given, else those of torch.distributed, else 0 and 1."""
    joined = has_process_group()
    if world_size is None:
        world_size = dist.get_world_size() if joined else 1
    world_size = require_count("world_size", world_size, 1)
    if rank is None:
        rank = dist.get_rank() if joined and world_size > 1 else 0
    rank = require_count("rank", rank, 0)
    if rank >= world_size:
        raise ConfigError(f"rank is {rank}, but must be below world_size, which is {world_size}.")
    return rank, world_size


def default_workers() -> int:
    return max(1, min(usable_cores() // _local_ranks(), _MOST_DEFAULT_WORKERS))


def _local_ranks() -> int:
    if ranks := os.environ.get("LOCAL_WORLD_SIZE"):  # Set by torchrun.
        return int(ranks)
    _, world_size = place_in_world(None, None)
    # detectron2's launcher sets no variable, but starts one rank a GPU.
    return (
        world_size if world_size == 1 else min(world_size, torch.cuda.device_count() or world_size)
    )
