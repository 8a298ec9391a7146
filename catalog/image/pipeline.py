"""Runs a recipe on the images of a batch, by the quickest way that they allow."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from catalog.image.gather import gather
from catalog.image.memory import empty
from catalog.image.normalize import Normalize
from catalog.image.plan import Plan
from catalog.image.recipes import Recipe
from catalog.image.target import Target
from catalog.records.selection import Selection
from catalog.rng import Stream


class Images(NamedTuple):
    pixels: Tensor  #: `[B, 3, H, W]`
    sizes: Tensor  #: `[2, B]`: the upright heights and widths before any resizing.


@dataclass(frozen=True)
class RecipePipeline:
    recipe: Recipe
    normalize: Normalize | None

    def load(self, selection: Selection, rng: Stream, target: Target) -> Images:
        """Slots that `selection` collects as rejected hold arbitrary pixels."""
        plan = Plan(selection, self.recipe, rng)
        if target.decodes and not plan.keeps_ready_pixels:
            from catalog.image.gpu.render import render_on_device

            pixels = render_on_device(plan, self.normalize, target.device)
        else:
            # Copied as uint8, a quarter of the bytes, and normalised where it arrives.
            pixels = _render_on_host(plan, pinned=target.device.type == "cuda")
            pixels = pixels.to(target.device, non_blocking=True)
            pixels = self.normalize.apply(pixels) if self.normalize else pixels
        return Images(pixels, torch.from_numpy(plan.original_sizes()))


def _render_on_host(plan: Plan, *, pinned: bool) -> Tensor:
    batch = empty((len(plan.selection), 3, *plan.size), torch.uint8, pinned=pinned)
    planes = batch.numpy()
    if plan.keeps_ready_pixels:
        gather(plan.selection.pixel_addresses(), batch)
        planes[plan.flips] = planes[plan.flips, ..., ::-1]
    else:
        for slot, image in plan.selection.images():
            plan.render(slot, image, planes[slot])
    return batch
