"""Mixes pixels with their neighbours, as Pillow's filters do."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from catalog.image.memory import upload
from catalog.image.steps.kernels.color import blend
from catalog.image.steps.kernels.tensors import Values, to_pixels

_BOX_PASSES = 3
#: Weights are multiples of one over this. Sums below 512 then fit float32's 24 bits exactly.
_WEIGHT_STEPS = 2**15


def sharpness(images: Tensor, factors: Values) -> Tensor:
    """A factor of 1 changes nothing, and 0 smooths. The outermost pixels stay as they are."""
    result = images.clone()
    if min(images.shape[2:]) > 2:
        levels = images.float()
        inner = levels[..., 1:-1, 1:-1]
        columns = (levels[..., :-2, :] + levels[..., 1:-1, :]).add_(levels[..., 2:, :])
        square = (columns[..., :-2] + columns[..., 1:-1]).add_(columns[..., 2:])
        smooth = square.add_(inner, alpha=4).div_(13).round_()  # The centre counts five times.
        result[..., 1:-1, 1:-1] = blend(inner, smooth, factors)
    return result


def gaussian_blur(images: Tensor, deviations: Values) -> Tensor:
    """Three box blurs along each axis, which together have the Gaussian's variance."""
    weights = _box(deviations**2 / _BOX_PASSES)[:, None]
    reach = weights.shape[-1] // 2
    levels = images.float()
    for axis, margins in (3, (reach, reach, 0, 0)), (2, (0, 0, reach, reach)):
        for _ in range(_BOX_PASSES):
            levels = weighted_sum(pad(levels, margins, "replicate"), weights, axis).round_()
    return to_pixels(levels)


def weighted_sum(levels: Tensor, weights: Values, axis: int) -> Tensor:
    """Slides `[B, H or 1, taps]` weights, which sum to 1, along an axis of whole-number floats.

    The axis becomes `taps - 1` shorter.
    """
    # Rounding the running total keeps the sum at 1, so that flat areas stay flat.
    steps = np.diff(np.rint(weights.cumsum(-1) * _WEIGHT_STEPS), prepend=0)
    taps = upload(np.moveaxis(steps / _WEIGHT_STEPS, -1, 0), levels.device, torch.float32)
    first, *rest = taps[:, :, None, :, None]
    length = levels.shape[axis] - len(rest)
    total = levels.narrow(axis, 0, length) * first
    for offset, tap in enumerate(rest, 1):
        total.addcmul_(levels.narrow(axis, offset, length), tap)
    return total


def _box(variances: Values) -> Values:
    """`[B, taps]`: boxes whose two outermost pixels count only in part, to fit each variance.

    From Gwosdek et al., "Theoretical foundations of Gaussian convolution by extended box
    filtering" (2011).
    """
    whole = np.floor((np.sqrt(12 * variances + 1) - 1) / 2)
    lacking = variances - whole * (whole + 1) / 3
    radii = whole + (whole + 0.5) * lacking / ((whole + 1) ** 2 - variances)
    reach = int(whole.max()) + 1
    cover = (radii[:, None] + 1 - np.abs(np.arange(-reach, reach + 1))).clip(0, 1)
    return cover / (2 * radii[:, None] + 1)
