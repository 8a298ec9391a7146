"""Switches a model to evaluation, and restores its training state afterwards."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import chain
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

Model = Callable[[Any], Any]


def device_of(model: Model) -> torch.device:
    tensors = chain(model.parameters(), model.buffers()) if isinstance(model, nn.Module) else ()
    return next((tensor.device for tensor in tensors), torch.device("cpu"))


@contextmanager
def inference(model: Model, *, among_ranks: bool) -> Iterator[Model]:
    """Yield `model` in eval mode and without gradients.

    A DistributedDataParallel model is unwrapped. Its forward runs collectives, which would hang
    when ranks have different numbers of batches.
    """
    if isinstance(model, DistributedDataParallel):
        # Sync the buffers here. DDP does so in its forward, which the unwrapped model bypasses
        # and a rank without samples never calls.
        if among_ranks and model.broadcast_buffers:
            _broadcast_buffers(model)
        model = model.module
    modes = {}
    if isinstance(model, nn.Module):
        modes = {module: module.training for module in model.modules()}
        model.eval()
    try:
        # Avoid `inference_mode`: tensors that a model caches there would break later training.
        with torch.no_grad():
            yield model
    finally:
        # Restore each module's mode. `train` also sets the children, but `modes` lists parents
        # first, so a child that was in eval mode is set back afterwards.
        for module, training in modes.items():
            if module.training != training:
                module.train(training)


def _broadcast_buffers(model: DistributedDataParallel) -> None:
    """Give all ranks rank 0's buffers (such as batch-norm statistics), which checkpoints save."""
    group = model.process_group
    for name, buffer in model.module.named_buffers():
        if name not in model.parameters_to_ignore:
            # gloo ignores strides, so broadcast a contiguous copy.
            dense = buffer.contiguous()
            dist.broadcast(dense, dist.get_global_rank(group, 0), group)
            if dense is not buffer:
                _overwrite(buffer.detach(), dense.detach())


def _overwrite(buffer: Tensor, values: Tensor) -> None:
    """Copy `values` into `buffer`. On a stride-0 axis, torch allows writing only one index."""
    once = tuple(slice(None) if stride else slice(1) for stride in buffer.stride())
    buffer[once].copy_(values[once])
