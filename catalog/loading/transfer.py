"""Moves batches to their device while the model is still busy with earlier ones."""

import threading
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from catalog.errors import ConfigError
from catalog.loading.work import Made

#: A batch on its way, and the event that marks its arrival.
Sent = tuple[Made, torch.cuda.Event | None]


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
    """On CUDA, each worker thread copies from pinned memory on a stream of its own."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._thread = threading.local()

    def send(self, make: Callable[[], Made]) -> Sent:
        """In a worker: make a batch and start its copy."""
        if self._device.type != "cuda":
            return self._moved(make()), None
        if not hasattr(self._thread, "stream"):
            self._thread.stream = torch.cuda.Stream(self._device)
        with torch.cuda.device(self._device), torch.cuda.stream(self._thread.stream):
            return self._moved(make()), self._thread.stream.record_event()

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
            return tensor.pin_memory().to(self._device, non_blocking=True)
        return tensor.to(self._device)


def _each_tensor(value: Any, change: Callable[[Tensor], Any]) -> Any:
    if isinstance(value, Tensor):
        return change(value)
    if isinstance(value, dict):
        return {key: _each_tensor(item, change) for key, item in value.items()}
    if type(value) in (list, tuple) and value and not _is_plain(value[0]):
        return type(value)(_each_tensor(item, change) for item in value)
    return value


def _is_plain(item: Any) -> bool:
    """Lists of captions and ids are passed over whole, which spares Python for each record."""
    if isinstance(item, list) and item:
        return _is_plain(item[0])
    return isinstance(item, str | int)
