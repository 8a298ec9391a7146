"""Gives each image of a batch its own sequence of operations."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from catalog.image.memory import upload
from catalog.image.steps.kernels.tensors import Integers, Values, copy_of
from catalog.stopping import checkpoint

#: Takes uint8 images, which it leaves as they were, and one argument for each.
Kernel = Callable[[Tensor, Values], Tensor]

SKIP = -1
#: Few enough that a kernel's floats stay in the CPU's cache, and enough that calls into torch,
#: each of which takes the GIL, are rare.
_CHUNK_VALUES = 1_300_000


class Schedule(NamedTuple):
    """Row i lists what happens to image i, in order."""

    choices: Integers  #: `[B, N]`: positions in a list of kernels, or SKIP.
    arguments: Values  #: `[B, N]`


def run_schedule(images: Tensor, schedule: Schedule, kernels: Sequence[Kernel]) -> Tensor:
    """At each stage, the images that chose the same kernel go through it together."""
    result = copy_of(images)
    for choices, arguments in zip(schedule.choices.T, schedule.arguments.T, strict=True):
        for choice in np.unique(choices[choices != SKIP]):
            for rows in _chunks(np.flatnonzero(choices == choice), images):
                checkpoint()
                _update(result, rows, kernels[choice], arguments[rows])
    return result


def _chunks(rows: Integers, images: Tensor) -> Iterator[Integers]:
    most = max(1, _CHUNK_VALUES // images.shape[1:].numel()) if images.is_cpu else len(rows)
    return (rows[first : first + most] for first in range(0, len(rows), most))


def _update(images: Tensor, rows: Integers, kernel: Kernel, arguments: Values) -> None:
    index = upload(rows, images.device, torch.int64)
    changed = kernel(images.index_select(0, index), arguments)
    if images.is_cpu:  # NumPy copies whole images, thirty times as fast as torch's byte by byte.
        images.numpy()[rows] = changed.numpy()
    else:
        images.index_copy_(0, index, changed)
