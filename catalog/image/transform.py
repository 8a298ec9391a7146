"""Runs a user's transform in place of a recipe."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from catalog.errors import ConfigError
from catalog.image.decode import decode
from catalog.image.normalize import Normalize
from catalog.image.pipeline import Images
from catalog.image.target import Target
from catalog.records.selection import Selection
from catalog.rng import Stream

Transform = Callable[[Image.Image], Any]


@dataclass(frozen=True)
class TransformPipeline:
    """Takes one image at a time, since a transform's outputs need not share a size."""

    transform: Transform
    normalize: Normalize | None

    def load(self, selection: Selection, rng: Stream, target: Target) -> Images:
        [(slot, image)] = selection.images()
        try:
            pixels = image if isinstance(image, np.ndarray) else decode(image)
        except ValueError as reason:
            raise selection.error(slot, reason) from None
        batch = _as_tensor(self.transform(Image.fromarray(pixels)))[None]
        if self.normalize and batch.dtype != torch.uint8:
            raise ConfigError(
                f"the transform returns {batch.dtype}, but `normalize` and `dtype` start from "
                "uint8. Leave them out, or return a PIL image."
            )
        batch = self.normalize.apply(batch) if self.normalize else batch
        sizes = selection.original_sizes(np.array(pixels.shape[:2])[:, None])
        return Images(batch, sizes)


def _as_tensor(result: object) -> Tensor:
    """A PIL image or an `[H, W, 3]` array becomes `[C, H, W]`; the rest keeps its shape."""
    if isinstance(result, Tensor):
        return result.as_subclass(Tensor)
    if not isinstance(result, Image.Image | np.ndarray):
        raise ConfigError(
            f"the transform must return a PIL image, an array or a tensor, not {type(result)}."
        )
    array = np.atleast_3d(np.asarray(result))
    if isinstance(result, Image.Image) or array.shape[-1] == 3 != array.shape[0]:
        array = np.moveaxis(array, -1, -3)
    return torch.from_numpy(np.array(array, order="C"))
