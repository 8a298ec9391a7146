"""Allocates batches in host memory, and uploads small arrays to a device."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

_NUMPY_TYPES = {torch.uint8: "u1", torch.float16: "f2", torch.float32: "f4"}


def empty(shape: Sequence[int], dtype: torch.dtype, *, pinned: bool = False) -> Tensor:
    """An uninitialised tensor that is quick to fill, or quick to copy to a GPU if `pinned`."""
    if pinned:
        return torch.empty(tuple(shape), dtype=dtype, pin_memory=True)
    # NumPy asks the system for huge pages and torch does not; filling is then five times as fast.
    tensor = torch.from_numpy(np.empty(shape, _NUMPY_TYPES.get(dtype, f"i{dtype.itemsize}")))
    # Skip `view` where possible: it releases the GIL, and getting the GIL back is slow.
    return tensor if tensor.dtype == dtype else tensor.view(dtype)


def upload(values: ArrayLike, device: torch.device, dtype: torch.dtype) -> Tensor:
    """Copy `values` to `device` asynchronously."""
    host = torch.from_numpy(np.ascontiguousarray(values)).to(dtype)
    # Pin first: a copy from pageable memory may wait for the work that is queued on the GPU.
    return (host.pin_memory() if device.type == "cuda" else host).to(device, non_blocking=True)
