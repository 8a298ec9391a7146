"""Copies ready pixels from memory maps into a batch, in one call."""

import math
from types import SimpleNamespace

import numpy as np
import torch
from torch import Tensor

from catalog.permutation import Indices


def gather(addresses: Indices, batch: Tensor) -> None:
    """Fill each image of the uint8 `batch` from its address. The caller keeps those mapped.

    The images lie in many chunks of many files. So the address space is viewed as a table with
    a row starting at every byte, of which only the wanted rows are ever touched.
    """
    length = math.prod(batch.shape[1:])
    first, last = int(addresses.min()), int(addresses.max())
    if (last - first + 1) * length >= 2**63:  # More cells than an array may have.
        for slot in range(len(batch)):
            gather(addresses[slot : slot + 1], batch[slot : slot + 1])
        return
    layout = {"shape": (last - first + 1, length), "strides": (1, 1), "typestr": "|u1"}
    memory = SimpleNamespace(__array_interface__=layout | {"data": (first, False), "version": 3})
    rows = torch.from_numpy(np.asarray(memory))
    torch.index_select(rows, 0, torch.from_numpy(addresses - first), out=batch.view(-1, length))
