"""Puts a model into the state for evaluation, and back."""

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
    """Yields what to call: `model` in eval mode, without gradients and without collectives."""
    if isinstance(model, DistributedDataParallel):
        # Its forward would do this too, but a rank without samples never gets there.
        if among_ranks and model.broadcast_buffers:
            _broadcast_buffers(model)
        model = model.module
    modes = {}
    if isinstance(model, nn.Module):
        modes = {module: module.training for module in model.modules()}
        model.eval()
    try:
        # Not inference_mode: what a model caches in that mode cannot be trained with afterwards.
        with torch.no_grad():
            yield model
    finally:
        # Parents come before their children, so a frozen part of a training model stays frozen.
        for module, training in modes.items():
            if module.training != training:
                module.train(training)


def _broadcast_buffers(model: DistributedDataParallel) -> None:
    """Batch-norm statistics differ between ranks, and the main rank's are those that are saved."""
    group = model.process_group
    for name, buffer in model.module.named_buffers():
        if name not in model.parameters_to_ignore:
            # gloo sends and fills memory as it lies, whatever the tensor's strides.
            dense = buffer.contiguous()
            dist.broadcast(dense, dist.get_global_rank(group, 0), group)
            if dense is not buffer:
                _overwrite(buffer.detach(), dense.detach())


def _overwrite(buffer: Tensor, values: Tensor) -> None:
    """Copies in place. torch refuses to write along an expanded axis, so that is written once."""
    once = tuple(slice(None) if stride else slice(1) for stride in buffer.stride())
    buffer[once].copy_(values[once])
