"""Runs a recipe on the images of a batch, by the quickest way that they allow."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from catalog.image.gather import gather
from catalog.image.memory import empty
from catalog.image.normalize import Normalize
from catalog.image.plan import Plan, is_identity
from catalog.image.recipes import Recipe
from catalog.image.steps import Flip, InPlaceStep
from catalog.image.target import Target
from catalog.records.selection import Selection
from catalog.rng import Stream
from catalog.storage.shard_list import ShardList


class Images(NamedTuple):
    pixels: Tensor  #: `[B, 3, H, W]`
    sizes: Tensor  #: `[2, B]`: the upright heights and widths before any resizing.


@dataclass(frozen=True)
class RecipePipeline:
    recipe: Recipe
    normalize: Normalize | None

    def keeps_ready_pixels(self, shards: ShardList) -> bool:
        """Whether every image is stored as the very pixels that the geometry would give."""
        geometry = self.recipe.geometry
        return shards.pixel_size == geometry.size and is_identity(geometry)

    def load(self, selection: Selection, rng: Stream, target: Target) -> Images:
        """Slots that `selection` collects as rejected hold arbitrary pixels."""
        plan = Plan(selection, self.recipe, rng)
        if self.keeps_ready_pixels(selection.shards):
            pixels = _ready_pixels(plan, target)
        elif target.decodes:
            from catalog.image.gpu.render import render_on_device

            can_fuse = all(step.normalized for step in self.recipe.steps)
            pixels = render_on_device(plan, self.normalize if can_fuse else None, target.device)
        else:
            pixels = _host_batch(plan, target)
            planes = pixels.numpy()
            for slot, image in selection.images():
                plan.render(slot, image, planes[slot])
            # Copied as uint8, a quarter of the bytes, and finished where it arrives.
            pixels = pixels.to(target.device, non_blocking=True)
        return Images(self._finish(pixels, rng), torch.from_numpy(plan.original_sizes()))

    def _finish(self, pixels: Tensor, rng: Stream) -> Tensor:
        for number, step in enumerate(self.recipe.steps):
            pixels = self._normalized(pixels) if step.normalized else pixels
            params = step.draw(rng.fork(f"step {number}"), (pixels.shape[2], pixels.shape[3]))
            pixels = (step.apply_ if isinstance(step, InPlaceStep) else step.apply)(pixels, params)
        return self._normalized(pixels)

    def _normalized(self, pixels: Tensor) -> Tensor:
        if self.normalize and pixels.dtype == torch.uint8:
            return self.normalize.apply(pixels)
        return pixels


def _host_batch(plan: Plan, target: Target) -> Tensor:
    shape = len(plan.selection), 3, *plan.size
    return empty(shape, torch.uint8, pinned=target.device.type == "cuda")


def _ready_pixels(plan: Plan, target: Target) -> Tensor:
    if target.resident:
        pixels = target.resident.take(plan.selection)
    else:
        pixels = _host_batch(plan, target)
        gather(plan.selection.pixel_addresses(), pixels)
        pixels = pixels.to(target.device, non_blocking=True)
    return Flip().apply(pixels, plan.flips) if plan.flips.any() else pixels
