"""Moves numbers to a batch's device, and pixels between buffers and number types."""

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from catalog.image.memory import empty, upload

#: Host numbers, one for each image unless stated otherwise.
Values = NDArray[np.float64]
Integers = NDArray[np.int64]


def per_image(values: ArrayLike, images: Tensor) -> Tensor:
    """`[B]` or `[B, 3]` values, with the type and device of `images` and broadcastable to it."""
    tensor = upload(values, images.device, images.dtype)
    return tensor.view(*tensor.shape, *[1] * (4 - tensor.dim()))


def blank_like(images: Tensor) -> Tensor:
    if images.device.type == "cpu" and images.numel():
        return empty(images.shape, images.dtype)
    return images.new_empty(images.shape)


def copy_of(images: Tensor) -> Tensor:
    return blank_like(images).copy_(images)


def to_pixels(levels: Tensor) -> Tensor:
    """Clips and truncates floats to uint8, as Pillow does. Overwrites `levels`."""
    # Through int16, since the CPU's direct conversion is three times as slow or worse.
    return levels.clamp_(0, 255).to(torch.int16).to(torch.uint8)
