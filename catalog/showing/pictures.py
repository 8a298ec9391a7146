"""Turns a model's inputs back into pictures."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from catalog.image.normalize import Normalize

_LOW, _ZERO, _HIGH, _PADDING = (33, 102, 172), (247, 247, 247), (178, 24, 43), (150, 154, 162)
_VISIBLE, _HIDDEN = (36, 74, 140), (226, 230, 237)
_MOST_CELLS = 448


def denormalized(pixels: Tensor, normalize: Normalize | None) -> Image.Image:
    """Of `[3, H, W]`. Floats whose statistics are unknown are stretched over the whole range."""
    if pixels.dtype != torch.uint8:
        values = pixels.float().nan_to_num()
        if normalize:
            scale, shift = normalize.factors(values.device)[..., None, None]
            values = (values - shift) / scale
        else:
            values = 255 * (values - values.min()) / (values.max() - values.min()).clamp(min=1e-9)
        pixels = values.round().clamp(0, 255).to(torch.uint8)
    return Image.fromarray(pixels.permute(1, 2, 0).contiguous().numpy())


def heat_map(features: NDArray[Any], real: NDArray[np.bool_] | None = None) -> Image.Image:
    """A row for each frame: blue below zero, red above, and grey where `real` is false."""
    # Evenly spaced rows and columns, so that a long video is not read whole.
    rows, columns = (slice(None, None, -(-side // _MOST_CELLS) or 1) for side in features.shape)
    values = np.nan_to_num(features[rows, columns].astype(np.float64), posinf=0, neginf=0)
    extent = np.abs(values).max(initial=0) or 1
    scales = zip(_LOW, _ZERO, _HIGH, strict=True)
    colours = np.stack([np.interp(values / extent, (-1, 0, 1), scale) for scale in scales], axis=2)
    if real is not None:
        colours[~real[rows]] = _PADDING
    side = max(colours.shape[:2])
    return Image.fromarray(colours.round().astype(np.uint8)).resize(
        (side, side), Image.Resampling.NEAREST
    )


def mask_map(mask: Tensor) -> Image.Image:
    """Of `[L, L]`: dark where a row's query sees a column's key."""
    return Image.fromarray(np.array([_HIDDEN, _VISIBLE], np.uint8)[mask.bool().long().numpy()])
