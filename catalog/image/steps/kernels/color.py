"""Brightness, contrast and saturation with Pillow's arithmetic, and hue with torchvision's.

A factor of 1 changes nothing, and 0 gives black, flat grey and a grey picture in turn.
"""

import torch
from torch import Tensor

from catalog.image.steps.kernels.tensors import Values, per_image, to_pixels

#: ITU-R 601 luma, in sixteen binary places, which keeps the weighted sum exact.
_RED, _GREEN, _BLUE = 19595 / 2**16, 38470 / 2**16, 7471 / 2**16


def brightness(images: Tensor, factors: Values) -> Tensor:
    levels = images.float()
    return to_pixels(levels.mul_(per_image(factors, levels)))


def contrast(images: Tensor, factors: Values) -> Tensor:
    levels, area = images.float(), images.shape[2:].numel()
    total = _grey(levels).sum(3, keepdim=True).long().sum(2, keepdim=True)
    return blend(levels, ((total + area // 2) // area).float(), factors)


def saturation(images: Tensor, factors: Values) -> Tensor:
    levels = images.float()
    return blend(levels, _grey(levels), factors)


def hue(images: Tensor, turns: Values) -> Tensor:
    """Turns each pixel's hue by up to half a circle either way, keeping saturation and value.

    Angles are measured so that a pixel's circle is six times its chroma long. They are then
    whole numbers, and no division or choice of sector is needed.
    """
    levels = images.short()
    red, green, blue = levels.split(1, dim=1)
    most, least = levels.amax(1, keepdim=True), levels.amin(1, keepdim=True)
    chroma = most - least
    side = (green - blue).clamp_(-1, 0).bitwise_or_(1)  # 1 from red toward green, -1 toward blue.
    angle = (chroma - red).add_(green).add_(blue).sub_(least).mul_(side)
    shift = chroma.float()
    angle += shift.mul_(per_image(6 * turns, shift)).round_().short()

    third, half = 2 * chroma, 3 * chroma
    apart = torch.cat([angle, angle - third, angle + third], dim=1).abs_()
    around = apart.sub_(half).abs_().sub_(half).abs_()
    # A channel is full within a sixth of the circle of its own hue, and fades over the next sixth.
    faded = around.sub_(chroma).clamp_min_(0).clamp_max_(chroma)
    return torch.sub(most, faded, out=faded).to(torch.uint8)


def blend(levels: Tensor, base: Tensor, factors: Values) -> Tensor:
    """Scales the distance of float `levels` from `base`. Overwrites `levels`."""
    return to_pixels(levels.sub_(base).mul_(per_image(factors, levels)).add_(base))


def _grey(levels: Tensor) -> Tensor:
    red, green, blue = levels.split(1, dim=1)
    return (red * _RED).add_(green, alpha=_GREEN).add_(blue, alpha=_BLUE).add_(0.5).floor_()
