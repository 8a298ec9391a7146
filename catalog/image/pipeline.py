"""Runs a recipe on the images of a batch, by the quickest way that they allow."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from catalog.image.batch import render_on_cpu
from catalog.image.geometry import is_identity
from catalog.image.normalize import Normalize
from catalog.image.plan import Plan
from catalog.image.recipes import Recipe
from catalog.image.steps import Flip
from catalog.image.target import Target
from catalog.permutation import Indices
from catalog.records.selection import Selection
from catalog.rng import Stream
from catalog.storage.shard_list import ShardList


class Images(NamedTuple):
    pixels: Tensor  #: `[B, 3, H, W]`
    sizes: Indices  #: `[2, B]`: the upright heights and widths before any resizing.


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
        # Normalising costs least while resizing, unless a step still needs the uint8 pixels.
        fused = self.normalize if all(step.normalized for step in self.recipe.steps) else None
        if target.resident and self.keeps_ready_pixels(selection.shards):
            pixels = target.resident.take(selection)
            pixels = Flip().apply(pixels, plan.flips) if plan.flips.any() else pixels
        elif target.decodes and not self.keeps_ready_pixels(selection.shards):
            from catalog.image.gpu.render import render_on_device

            pixels = render_on_device(plan, fused, target.device)
        elif target.device.type == "cpu":
            pixels = render_on_cpu(plan, fused)
        else:
            # Copied as uint8, a quarter of the bytes, and finished where it arrives.
            pixels = render_on_cpu(plan, None, pinned=target.device.type == "cuda")
            pixels = pixels.to(target.device, non_blocking=True)
        return Images(self.finish(pixels, rng), plan.original_sizes())

    def finish(self, pixels: Tensor, rng: Stream) -> Tensor:
        """Apply the recipe's steps to resized pixels, and normalise them if that is still due."""
        for number, step in enumerate(self.recipe.steps):
            pixels = self._normalized(pixels) if step.normalized else pixels
            params = step.draw(rng.fork(f"step {number}"), (pixels.shape[2], pixels.shape[3]))
            pixels = getattr(step, "apply_", step.apply)(pixels, params)  # See InPlaceStep.
        return self._normalized(pixels)

    def _normalized(self, pixels: Tensor) -> Tensor:
        if self.normalize and pixels.dtype == torch.uint8:
            return self.normalize.apply(pixels)
        return pixels
