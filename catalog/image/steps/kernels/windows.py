"""Cuts out a different part of each image by copying whole rows, never single pixels."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from catalog.image.geometry import Size
from catalog.image.memory import upload
from catalog.image.steps.kernels.tensors import Integers


class Crops(NamedTuple):
    """A corner for each image, and one size for all."""

    tops: Integers
    lefts: Integers
    size: Size


def windows(values: Tensor, starts: Tensor, length: int) -> Tensor:
    """`[*starts.shape, length]`: the runs of a tensor's values that begin at flat positions."""
    if not starts.numel():
        return values.new_empty((*starts.shape, length))
    runs = values.reshape(-1).unfold(0, length, 1)
    return runs.index_select(0, starts.view(-1)).view(*starts.shape, length)


def crop(images: Tensor, crops: Crops) -> Tensor:
    tops, lefts, size = crops
    count, channels, height, width = images.shape
    rows = torch.arange(0, images.numel(), width, device=images.device)
    corners = upload(tops * width + lefts, images.device, torch.int64)
    starts = rows.view(count, channels, height)[..., : size[0]] + corners[:, None, None]
    return windows(images, starts, size[1])


def spans(starts: Integers, stops: Integers, length: int, like: Tensor) -> Tensor:
    """`[*starts.shape, length]` masks of the type of `like`: 1 from start to stop, else 0."""
    # A window of the ramp is 1 from some position on, so two of them bound a span.
    ramp = upload(np.arange(2 * length) >= length, like.device, like.dtype)
    edges = upload(length - np.array([starts, stops]).clip(0, length), like.device, torch.int64)
    begun, ended = windows(ramp, edges, length)
    return begun.sub_(ended)
