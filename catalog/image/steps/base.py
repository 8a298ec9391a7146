"""What every augmentation step promises, and the tensor operations that the steps share."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import ClassVar, NamedTuple, Protocol, TypeVar, runtime_checkable

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from catalog.core.cancellation import raise_if_cancelled
from catalog.core.rng import KeyedRng
from catalog.image.geometry import Size
from catalog.image.memory import empty, upload

Params = TypeVar("Params")


#: Host numbers, one for each image unless stated otherwise.
Values = NDArray[np.float64]
Integers = NDArray[np.int64]


#: Takes uint8 images, which it leaves as they were, and one argument for each.
Kernel = Callable[[Tensor, Values], Tensor]

SKIP = -1
#: Few enough that a kernel's floats stay in the CPU's cache, and enough that calls into torch,
#: each of which takes the GIL, are rare.
_CHUNK_VALUES = 1_300_000


_BITS = 16
#: SplitMix64's constants, as the signed numbers that torch can multiply.
_GOLDEN, _FIRST, _SECOND = (
    constant - 2**64 for constant in (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB)
)


@runtime_checkable
class Step(Protocol[Params]):
    """Draws parameters for a batch on the host, then applies them wherever the batch lies.

    An image's result depends on its pixels and its key alone. On the CPU it has the same bits
    in any batch and with any number of threads.

    The built-in steps never read a tensor's values back, so they need not wait for a device.
    They have run on the CPU and on torch's `meta` device, but not yet on a GPU.
    """

    #: False for a step on uint8 pixels; True for one that follows normalisation.
    normalized: ClassVar[bool]

    def draw(self, rng: KeyedRng, size: Size) -> Params:
        """Parameters for `len(rng)` images of this size. Give each step its own fork."""
        ...

    def apply(self, images: Tensor, params: Params, /) -> Tensor:
        """A new contiguous batch, from a contiguous `[B, 3, H, W]` one that is left as it was."""
        ...


@runtime_checkable
class InPlaceStep(Step[Params], Protocol[Params]):
    """A step that changes so few pixels that copying the batch would be most of its cost."""

    def apply_(self, images: Tensor, params: Params, /) -> Tensor:
        """As `apply`, but overwrites `images` and returns it."""
        ...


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


class Schedule(NamedTuple):
    """Row i lists what happens to image i, in order."""

    choices: Integers  #: `[B, N]`: positions in a list of kernels, or SKIP.
    arguments: Values  #: `[B, N]`


def run_schedule(images: Tensor, schedule: Schedule, kernels: Sequence[Kernel]) -> Tensor:
    """At each stage, the images that chose the same kernel go through it together."""
    result = copy_of(images)
    for choices, arguments in zip(schedule.choices.T, schedule.arguments.T, strict=True):
        for choice in np.unique(choices[choices != SKIP]):
            for rows in _chunks(np.flatnonzero(choices == choice), images):
                raise_if_cancelled()
                _update(result, rows, kernels[choice], arguments[rows])
    return result


def _chunks(rows: Integers, images: Tensor) -> Iterator[Integers]:
    most = max(1, _CHUNK_VALUES // images.shape[1:].numel()) if images.is_cpu else len(rows)
    return (rows[first : first + most] for first in range(0, len(rows), most))


def _update(images: Tensor, rows: Integers, kernel: Kernel, arguments: Values) -> None:
    index = upload(rows, images.device, torch.int64)
    changed = kernel(images.index_select(0, index), arguments)
    if images.is_cpu:  # NumPy copies whole images, thirty times as fast as torch's byte by byte.
        images.numpy()[rows] = changed.numpy()
    else:
        images.index_copy_(0, index, changed)


def normal(rng: KeyedRng, count: int = 1) -> Values:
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
