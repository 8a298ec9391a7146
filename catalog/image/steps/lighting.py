"""AlexNet's lighting noise (Krizhevsky et al., 2012)."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from catalog.image.geometry import Size
from catalog.image.options import require_number, settle
from catalog.image.steps.kernels.tensors import Values, blank_like, per_image
from catalog.image.steps.normal import normal
from catalog.rng import Stream

#: The principal components of ImageNet's colours on the 0-1 scale, one in each column.
_EIGENVALUES = np.array([0.2175, 0.0188, 0.0045])
_EIGENVECTORS = np.array(
    [[-0.5675, 0.7192, 0.4009], [-0.5808, -0.0045, -0.8140], [-0.5836, -0.6948, 0.4203]]
)


@dataclass(frozen=True)
class Lighting:
    """Add one colour to all of an image's pixels, then round and clip.

    The colour mixes ImageNet's principal components, with normal weights of deviation `std`.
    """

    std: float = 0.1
    normalized: ClassVar[bool] = False

    def __post_init__(self) -> None:
        settle(self, std=require_number("lighting: std", self.std, 0))

    def draw(self, rng: Stream, size: Size) -> Values:
        """`[B, 3]` offsets on the 0-255 scale."""
        weights = normal(rng, 3) * self.std * _EIGENVALUES
        # Not a matrix product: BLAS rounds differently for different numbers of rows.
        return 255 * (weights[:, None, :] * _EIGENVECTORS).sum(axis=2)

    def apply(self, images: Tensor, offsets: Values) -> Tensor:
        whole = np.rint(offsets).clip(-255, 255).astype(np.int64)
        # Clipped beforehand, the sum fits uint8, in which adding 256 - n subtracts n.
        least, most = (-whole).clip(0, 255), (255 - whole).clip(0, 255)
        result = torch.maximum(images, per_image(least, images), out=blank_like(images))
        torch.minimum(result, per_image(most, images), out=result)
        return result.add_(per_image(whole % 256, images))
