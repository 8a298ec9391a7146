"""Moves batches to their device while the model is still busy with earlier ones."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import chain
from typing import Any

import torch
from torch import Tensor

from catalog.errors import ConfigError
from catalog.loading.work import Made

#: A batch on its way, and the event that marks its arrival.
Sent = tuple[Made, torch.cuda.Event | None]

_PLAIN = {str, int, float, type(None)}
#: Reused by all loaders, since torch keeps freed memory apart for each stream that it has seen.
_idle_streams: defaultdict[torch.device, list[torch.cuda.Stream]] = defaultdict(list)


def resolve_device(device: str | int | torch.device) -> torch.device:
    """Plain "cuda" becomes this thread's current GPU, which the workers would not inherit."""
    try:
        device = torch.device(device)
    except (RuntimeError, TypeError):
        raise ConfigError(f'{device!r} is not a device. Try "cpu" or "cuda".') from None
    if device.type != "cuda":
        return device
    if (device.index or 0) >= torch.cuda.device_count():
        raise ConfigError(
            f'device is "{device}", but torch finds {torch.cuda.device_count()} CUDA devices. '
            'Check the driver and CUDA_VISIBLE_DEVICES, or pass device="cpu".'
        )
    return torch.device("cuda", torch.cuda.current_device()) if device.index is None else device


class Transfer:
    """On CUDA, each batch is made and copied from pinned memory on a side stream."""

    def __init__(self, device: torch.device) -> None:
        self._device = device

    def send(self, make: Callable[[], Made]) -> Sent:
        """In a worker: make a batch and start its copy."""
        if self._device.type != "cuda":
            return self._moved(make()), None
        idle = _idle_streams[self._device]
        try:
            stream = idle.pop()
        except IndexError:
            stream = torch.cuda.Stream(self._device)
        try:
            with torch.cuda.device(self._device), torch.cuda.stream(stream):
                return self._moved(make()), stream.record_event()
        finally:
            idle.append(stream)

    def receive(self, sent: Sent) -> Made:
        """In the consumer: make its stream wait for the batch, without blocking the host."""
        made, arrival = sent
        if arrival is not None:
            stream = torch.cuda.current_stream(self._device)
            stream.wait_event(arrival)
            # Or the allocator could reuse this memory for the worker while the model reads it.
            _each_tensor(made.batch, lambda tensor: tensor.record_stream(stream))
        return made

    def _moved(self, made: Made) -> Made:
        if self._device.type == "cpu":
            return made
        return made._replace(batch=_each_tensor(made.batch, self._move))

    def _move(self, tensor: Tensor) -> Tensor:
        if tensor.device.type == "cpu" and self._device.type == "cuda":
            return tensor.contiguous().pin_memory().to(self._device, non_blocking=True)
        return tensor.to(self._device)


def _each_tensor(value: Any, change: Callable[[Tensor], Any]) -> Any:
    if isinstance(value, Tensor):
        return change(value)
    if isinstance(value, dict):
        return {key: _each_tensor(item, change) for key, item in value.items()}
    if isinstance(value, list | tuple) and not _is_plain(value):
        items = [_each_tensor(item, change) for item in value]
        return getattr(type(value), "_make", type(value))(items)
    return value


def _is_plain(values: Sequence[Any]) -> bool:
    """Lists of captions and ids are passed over whole, which spares Python for each record."""
    kinds = set(map(type, values))
    return kinds <= _PLAIN or (kinds == {list} and set(map(type, chain(*values))) <= _PLAIN)
