"""Converts uint8 pixels to the model's dtype, mean and standard deviation."""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from catalog.core import native
from catalog.core.columnar import arange
from catalog.core.errors import ConfigError
from catalog.core.validation import plain, require_choice
from catalog.image import kernel
from catalog.image.memory import empty, upload

Channels = tuple[float, float, float]

IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_DTYPES = ("uint8", "float32", "float16", "bfloat16")
_MIN_STD = 1e-4  # With a smaller std, normalised pixels could overflow float16.
_CHUNK_VALUES = 200_000  # This many floats stay in a core's cache between multiplying and adding.


@dataclass(frozen=True)
class Normalize:
    """(pixels / 255 - mean) / std, computed in float32."""

    mean: Channels
    std: Channels
    dtype: torch.dtype

    def factors(self, device: torch.device) -> Tensor:
        """`[2, 3]`: each channel's scale and shift, so that the result is `x * scale + shift`."""
        mean, std = np.array(self.mean), np.array(self.std)
        return upload([1 / (255 * std), -mean / std], device, torch.float32)

    @property
    def levels(self) -> bytes:
        """A lookup table for the native kernel: `[3, 256]` values of `dtype`, as bytes."""
        return _levels(self)

    def apply(self, images: Tensor) -> Tensor:
        """Normalise uint8 images into a new tensor."""
        is_plain = images.is_cpu and images.is_contiguous() and images.ndim == 4
        if not (native.kernel and is_plain and images.shape[1] == 3 and images.numel()):
            return self._apply_with_torch(images)
        result = empty(images.shape, self.dtype)
        rows = arange(len(images))
        addresses = images.data_ptr() + rows * math.prod(images.shape[1:])
        kernel.copy(addresses, False, result, rows, self.levels)
        return result

    def _apply_with_torch(self, images: Tensor) -> Tensor:
        scale, shift = self.factors(images.device)[..., None, None]
        if images.device.type != "cpu":
            return (images * scale).add_(shift).to(self.dtype)
        result = empty(images.shape, self.dtype)
        step = max(1, _CHUNK_VALUES // images[0].numel())
        for source, target in zip(images.split(step), result.split(step), strict=True):
            if self.dtype == torch.float32:
                target.copy_(source).mul_(scale).add_(shift)
            else:
                target.copy_(source.float().mul_(scale).add_(shift))
        return result


@lru_cache(maxsize=64)
def _levels(normalize: Normalize) -> bytes:
    ramps = torch.from_numpy(np.tile(np.arange(256, dtype=np.uint8), (1, 3, 1, 1)))
    return normalize._apply_with_torch(ramps).view(torch.uint8).numpy().tobytes()


def build_normalize(normalize: Any, dtype: Any, metadata: Any) -> Normalize | None:
    """Interpret a mapper's options `normalize` and `dtype`. Returns None for uint8 output."""
    if dtype is None:
        dtype = "uint8" if normalize is False else "float32"
    name = require_choice("dtype", str(dtype).removeprefix("torch."), _DTYPES)
    if name == "uint8":
        if normalize is not False:
            raise ConfigError("normalised pixels do not fit uint8. Choose a floating-point dtype.")
        return None
    if normalize is False:
        normalize = (0.0, 1.0)
    elif normalize is True:
        normalize = getattr(metadata, "mean", IMAGENET[0]), getattr(metadata, "std", IMAGENET[1])
    return Normalize(*_statistics(normalize), getattr(torch, name))


def _statistics(pair: Any) -> tuple[Channels, Channels]:
    try:
        mean, std = (np.broadcast_to(np.asarray(values, float), 3) for values in plain(pair))
        if (np.abs(mean) <= 1).all() and ((std >= _MIN_STD) & (std <= 1)).all():
            return tuple(mean.tolist()), tuple(std.tolist())
    except (TypeError, ValueError, OverflowError):
        pass
    raise ConfigError(
        "normalize must be true, false, or (mean, std) with one or three numbers each, "
        f"on the 0-1 scale; not {pair!r}."
    )
