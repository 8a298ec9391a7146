"""A whole dataset of ready pixels, kept on the device."""

import math

import numpy as np
import torch
from torch import Tensor

from catalog.image.gather import gather
from catalog.image.memory import empty, upload
from catalog.records.selection import Selection
from catalog.storage.shard_list import ShardList

_UPLOAD_BYTES = 64 << 20  # At a time, which bounds the host's memory.


class ResidentPixels:
    def __init__(self, shards: ShardList, device: torch.device) -> None:
        assert shards.pixel_size is not None
        self._starts = np.cumsum([0, *(shard.table.num_rows for shard in shards)])
        shape = (int(self._starts[-1]), 3, *shards.pixel_size)
        self._pixels = torch.empty(shape, dtype=torch.uint8, device=device)
        step = max(1, _UPLOAD_BYTES // math.prod(shape[1:]))
        for start in range(0, len(self._pixels), step):
            piece = self._pixels[start : start + step]
            positions = np.arange(start, start + len(piece))
            owners = self._starts.searchsorted(positions, side="right") - 1
            staged = empty(piece.shape, torch.uint8)
            places = np.stack([owners, positions - self._starts[owners], 0 * owners], axis=1)
            gather(Selection("", shards, places, positions).pixel_addresses(), staged)
            piece.copy_(staged)  # Blocks, so that any stream may read it afterwards.

    @staticmethod
    def fits(shards: ShardList, budget: int) -> bool:
        if shards.pixel_size is None:
            return False
        height, width = shards.pixel_size
        return 3 * height * width * sum(shard.table.num_rows for shard in shards) <= budget

    def take(self, selection: Selection) -> Tensor:
        rows = self._starts[selection.places[:, 0]] + selection.places[:, 1]
        return self._pixels.index_select(0, upload(rows, self._pixels.device, torch.int64))
