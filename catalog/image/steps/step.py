"""What every augmentation step promises."""

from typing import ClassVar, Protocol, TypeVar, runtime_checkable

from torch import Tensor

from catalog.image.geometry import Size
from catalog.rng import Stream

Params = TypeVar("Params")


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

    def draw(self, rng: Stream, size: Size) -> Params:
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
