"""Ranks queries and gallery items by cosine similarity, in blocks and with exact arithmetic.

A float matrix product rounds differently with the block's shape, the library and the device,
which would decide ties at random. So unit vectors are rounded to multiples of 2**-26. Every
product and partial sum is then a multiple of 2**-52 below 2, which float64 holds exactly, and
the order of the additions no longer matters.
"""

from collections.abc import Iterator, Sequence
from itertools import chain, islice
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from catalog.evaluators.samples import Floats

_GRID = 2.0**26
#: Scores this close count as tied. A smaller gap is noise from float32 and from rounding to 2**-26.
_TIE = 2.0**-23
#: The side length of one block of the score matrix. Counts along a side must fit an int16.
_BLOCK = {"cpu": 1024, "cuda": 4096}


class Ranking(NamedTuple):
    """0-based ranks: how many wrong candidates score at least as high as the best correct one."""

    of_queries: Tensor
    of_gallery: Tensor


def rank_matches(
    queries: Sequence[Sequence[Floats]], gallery: Sequence[Floats], device: torch.device
) -> Ranking:
    """Rank the gallery for each query, and the queries for each gallery item.

    Only the gallery is held on `device` in full.

    Args:
        queries: For each gallery item, the `[n, D]` arrays of the queries that match it.
        gallery: `[views, D]` for each item. An item's score is the mean over its views.
    """
    size = _BLOCK[device.type]
    items = torch.empty(len(gallery), gallery[0].shape[1], dtype=torch.float64, device=device)
    for start in range(0, len(items), size):
        views = unit(np.stack(gallery[start : start + size]))
        items[start : start + size] = _on_grid(views.mean(axis=1))
    counts = torch.tensor([sum(map(len, arrays)) for arrays in queries], device=device)
    owners = torch.repeat_interleave(counts)

    right = items.new_empty(len(owners))
    for rows, block in _blocks(queries, size, device):
        right[rows] = (block * items[owners[rows]]).sum(dim=1)
    query_threshold = right - _TIE
    item_threshold = items.new_empty(len(items)).scatter_reduce(
        0, owners, query_threshold, "amax", include_self=False
    )

    # The loop below counts correct matches along with wrong ones, so subtract them in advance.
    of_queries = torch.full_like(owners, -1)
    of_gallery = -owners[right >= item_threshold[owners]].bincount(minlength=len(items))
    for rows, block in _blocks(queries, size, device):
        for start in range(0, len(items), size):
            columns = slice(start, start + size)
            scores = block @ items[columns].T
            of_queries[rows] += (scores >= query_threshold[rows, None]).sum(
                dim=1, dtype=torch.int16
            )
            of_gallery[columns] += (scores >= item_threshold[columns]).sum(dim=0, dtype=torch.int16)
    return Ranking(of_queries.cpu(), of_gallery.cpu())


def unit(vectors: Floats) -> Floats:
    """L2-normalise `vectors` along the last axis, in float64."""
    # Divide by the largest value first, so that squaring neither overflows nor underflows.
    scaled = vectors.astype(np.float64) / np.abs(vectors).max(axis=-1, keepdims=True)
    return scaled / np.linalg.norm(scaled, axis=-1, keepdims=True)


def _on_grid(vectors: Floats) -> Tensor:
    return torch.from_numpy(np.rint(vectors * _GRID) / _GRID)


def _blocks(
    queries: Sequence[Sequence[Floats]], size: int, device: torch.device
) -> Iterator[tuple[slice, Tensor]]:
    rows = chain.from_iterable(chain.from_iterable(queries))
    start = 0
    while block := list(islice(rows, size)):
        yield slice(start, start + len(block)), _on_grid(unit(np.stack(block))).to(device)
        start += len(block)
