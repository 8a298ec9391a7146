"""Runs a recipe, or a user's transform, on the images of a batch."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from catalog.errors import ConfigError
from catalog.image.decode import Pixels, decode
from catalog.image.memory import empty
from catalog.image.normalize import Normalize
from catalog.image.recipes import Recipe
from catalog.image.resize import resize
from catalog.records.selection import Selection
from catalog.rng import Stream
from catalog.stopping import checkpoint

Transform = Callable[[Image.Image], Any]


class Images(NamedTuple):
    pixels: Tensor  #: `[B, 3, H, W]`
    sizes: Tensor  #: `[2, B]`: the upright heights and widths before any resizing.


@dataclass(frozen=True)
class RecipeLoader:
    recipe: Recipe
    normalize: Normalize | None

    def load(self, selection: Selection, rng: Stream, device: torch.device) -> Images:
        """Slots that `selection` collects as rejected hold arbitrary pixels."""
        geometry = self.recipe.geometry
        draws = rng.fork("crop").uniform(geometry.draws).tolist()
        flips = (rng.fork("flip").uniform()[:, 0] < self.recipe.flip).tolist()
        shape = (len(selection), 3, *geometry.size)
        batch = empty(shape, torch.uint8, pinned=device.type == "cuda")
        planes, sizes = batch.numpy(), np.zeros((2, len(selection)), np.int64)
        for slot, pixels in _decoded(selection):
            sizes[:, slot] = height, width = pixels.shape[:2]
            window = geometry.window(draws[slot], height, width)
            pixels = resize(pixels, window, geometry.size, self.recipe.interpolation)
            planes[slot] = (pixels[:, ::-1] if flips[slot] else pixels).transpose(2, 0, 1)
        # Copied as uint8, a quarter of the bytes, and normalised where it arrives.
        batch = batch.to(device, non_blocking=True)
        pixels_out = self.normalize.apply(batch) if self.normalize else batch
        return Images(pixels_out, torch.from_numpy(sizes))


@dataclass(frozen=True)
class TransformLoader:
    """Takes one image at a time, since a transform's outputs need not share a size."""

    transform: Transform
    normalize: Normalize | None

    def load(self, selection: Selection, rng: Stream, device: torch.device) -> Images:
        [(_, pixels)] = _decoded(selection)
        batch = _as_tensor(self.transform(Image.fromarray(pixels)))[None]
        if self.normalize and batch.dtype != torch.uint8:
            raise ConfigError(
                f"the transform returns {batch.dtype}, but `normalize` and `dtype` start from "
                "uint8. Leave them out, or return a PIL image."
            )
        batch = self.normalize.apply(batch) if self.normalize else batch
        return Images(batch, torch.tensor(pixels.shape[:2])[:, None])


def _decoded(selection: Selection) -> Iterator[tuple[int, Pixels]]:
    for slot in range(len(selection)):
        checkpoint()
        try:
            pixels = decode(selection.encoded_image(slot))
        except ValueError as reason:
            selection.reject(slot, reason)
        else:
            yield slot, pixels


def _as_tensor(result: object) -> Tensor:
    """A PIL image or an `[H, W, 3]` array becomes `[C, H, W]`; the rest keeps its shape."""
    if isinstance(result, Tensor):
        return result.as_subclass(Tensor)
    if not isinstance(result, Image.Image | np.ndarray):
        raise ConfigError(
            f"the transform must return a PIL image, an array or a tensor, not {type(result)}."
        )
    array = np.atleast_3d(np.asarray(result))
    channels_last = isinstance(result, Image.Image) or (array.shape[-1] == 3 != array.shape[0])
    return torch.from_numpy(
        np.array(np.moveaxis(array, -1, -3) if channels_last else array, order="C")
    )
