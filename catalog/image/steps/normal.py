"""Standard normal numbers from keys: a few on the host, or one for each pixel on a device."""

from functools import cache

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from catalog.image.memory import upload
from catalog.image.steps.kernels.tensors import Values
from catalog.rng import Stream

_BITS = 16
#: SplitMix64's constants, as the signed numbers that torch can multiply.
_GOLDEN, _FIRST, _SECOND = (
    constant - 2**64 for constant in (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB)
)


def normal(rng: Stream, count: int = 1) -> Values:
    """`[B, count]` draws, by the Box-Muller transform."""
    radii = np.sqrt(-2 * np.log(1 - rng.fork("radius").uniform(count)))
    return radii * np.cos(2 * np.pi * rng.fork("angle").uniform(count))


def normal_colors(keys: Tensor, positions: Tensor) -> Tensor:
    """float32 `[3, N]`: a colour for each of N pairs of an int64 key and a position in its stream.

    Each value is one of 65,536 evenly spaced quantiles, so none lies beyond 4.33. Only integers
    are computed, which no device rounds in a way of its own.
    """
    bits = (positions + 1).mul_(_GOLDEN).add_(keys)
    for shift, factor in (30, _FIRST), (27, _SECOND):
        bits = _fold(bits, shift).mul_(factor)
    shifts = torch.arange(0, 3 * _BITS, _BITS, device=keys.device)[:, None]
    ranks = (_fold(bits, 31) >> shifts).bitwise_and_(2**_BITS - 1)
    quantiles = upload(_quantiles(), keys.device, torch.float32)
    return quantiles.index_select(0, ranks.view(-1)).view_as(ranks)


def _fold(bits: Tensor, shift: int) -> Tensor:
    """`bits ^ (bits >> shift)` as for unsigned numbers: the mask drops the copies of the sign."""
    return (bits >> shift).bitwise_and_(2 ** (64 - shift) - 1).bitwise_xor_(bits)


@cache
def _quantiles() -> NDArray[np.float32]:
    shares = torch.from_numpy((np.arange(2**_BITS) + 0.5) / 2**_BITS)
    return torch.special.ndtri(shares).float().numpy()
