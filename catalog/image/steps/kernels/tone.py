"""Maps each level of a channel to another, as Pillow's ImageOps do."""

import numpy as np
import torch
from torch import Tensor

from catalog.image.steps.kernels.tensors import Values, per_image, to_pixels


def invert(images: Tensor, _: Values) -> Tensor:
    return ~images


def posterize(images: Tensor, bits: Values) -> Tensor:
    """Keeps the highest bits."""
    return images & per_image(256 - 2 ** (8 - bits.clip(0, 8).astype(np.int64)), images)


def solarize(images: Tensor, thresholds: Values) -> Tensor:
    """Inverts the levels from a threshold up. At 256, that is none."""
    lowest = per_image(thresholds.clip(0, 255), images)
    bright = torch.ge(images, lowest, out=torch.empty_like(images))
    return bright.mul_(per_image(np.where(thresholds > 255, 0, 255), images)).bitwise_xor_(images)


def solarize_add(images: Tensor, amounts: Values) -> Tensor:
    """Adds up to 128 to the levels below 128."""
    dark = torch.lt(images, 128, out=torch.empty_like(images))
    return dark.mul_(per_image(amounts, images)).add_(images)


def auto_contrast(images: Tensor, _: Values) -> Tensor:
    """Stretches each channel to the full range, unless it is flat."""
    least, most = images.amin((2, 3), keepdim=True), images.amax((2, 3), keepdim=True)
    flat = least == most
    span = (most - least).masked_fill_(flat, 255).float()
    return to_pixels((images - least.masked_fill_(flat, 0)).float().mul_(255).div_(span))


def equalize(images: Tensor, _: Values) -> Tensor:
    """Flattens each channel's histogram, unless it has too few pixels below its highest level."""
    channels = images.flatten(2)
    levels = channels.long()
    # Not `bincount`, which waits for the device to learn the size of its result.
    counts = levels.new_zeros((*levels.shape[:2], 256))
    counts.scatter_add_(2, levels, levels.new_ones(()).expand_as(levels))
    below = counts.cumsum(2).sub_(counts)
    share = below.gather(2, channels.amax(2, keepdim=True).long()) // 255
    spread = ((below + share // 2) // share.clamp_min(1)).clamp_max_(255)
    table = torch.where(share > 0, spread, torch.arange(256, device=images.device))
    return table.to(torch.uint8).gather(2, levels).view_as(images)
