"""Host memory for batches."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor


def empty(shape: Sequence[int], dtype: torch.dtype, *, pinned: bool = False) -> Tensor:
    """An uninitialised tensor that is quick to fill, or quick to copy to a GPU if `pinned`."""
    if pinned:
        return torch.empty(tuple(shape), dtype=dtype, pin_memory=True)
    # NumPy asks the system for huge pages and torch does not; filling is then five times as fast.
    memory = np.empty(math.prod(shape) * dtype.itemsize, np.uint8)
    return torch.from_numpy(memory).view(dtype).view(tuple(shape))
