"""Augmentations of whole batches, on any device. `Step` states the contract."""

from typing import Any

from catalog.image.steps.base import InPlaceStep, Step
from catalog.image.steps.color import ColorJitter, Lighting
from catalog.image.steps.crops import Crop, Flip, PadCrop
from catalog.image.steps.erasing import Cutout, RandomErasing
from catalog.image.steps.rand_augment import RandAugment

#: The built-in steps, by the names that recipes use.
STEPS: dict[str, type[Step[Any]]] = {
    "flip": Flip,
    "pad_crop": PadCrop,
    "crop": Crop,
    "cutout": Cutout,
    "color_jitter": ColorJitter,
    "lighting": Lighting,
    "rand_augment": RandAugment,
    "random_erasing": RandomErasing,
}

__all__ = [
    "STEPS",
    "ColorJitter",
    "Crop",
    "Cutout",
    "Flip",
    "InPlaceStep",
    "Lighting",
    "PadCrop",
    "RandAugment",
    "RandomErasing",
    "Step",
]
