"""Sends batches between two of our processes, through a socket.

Unlike torch's queues it needs no shared memory, which containers ration, and it leaves no
helper thread or file behind.
"""

import io
import pickle
import socket
import struct
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

_LENGTH = struct.Struct("<Q")


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if type(value) is not Tensor or not value.numel() or value.layout != torch.strided:
            return NotImplemented
        # As a NumPy array, its bytes bypass the pickle, and a view leaves its base behind.
        raw = value.detach().contiguous().as_strided([value.numel()], [1]).view(torch.uint8).numpy()
        return _tensor, (raw, value.dtype, tuple(value.shape))


def _tensor(raw: np.ndarray, dtype: torch.dtype, shape: tuple[int, ...]) -> Tensor:
    return torch.from_numpy(raw).view(dtype).view(shape)


def pack(message: object) -> list[memoryview]:
    head, buffers = io.BytesIO(), list[pickle.PickleBuffer]()
    _Pickler(head, protocol=5, buffer_callback=buffers.append).dump(message)
    return [head.getbuffer(), *(buffer.raw() for buffer in buffers)]


def send(channel: socket.socket, parts: list[memoryview]) -> None:
    channel.sendall(struct.pack(f"<{len(parts) + 1}Q", len(parts), *map(len, parts)))
    for part in parts:
        channel.sendall(part)


def receive(channel: socket.socket, wait: Callable[[], None]) -> Any:
    """The next message, or EOFError. `wait` returns once there is something to read."""

    def read(size: int) -> np.ndarray:
        data = np.empty(size, np.uint8)
        rest = data.data
        while rest:
            wait()
            if not (count := channel.recv_into(rest)):
                raise EOFError
            rest = rest[count:]
        return data

    [count] = read(_LENGTH.size).view("<u8").tolist()
    head, *buffers = map(read, read(count * _LENGTH.size).view("<u8").tolist())
    return pickle.loads(head.data, buffers=buffers)
