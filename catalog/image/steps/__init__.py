"""Augmentation of whole batches, on the device where they lie. `Step` states the contract."""

from typing import Any

from catalog.image.steps.color_jitter import ColorJitter
from catalog.image.steps.crop import Crop
from catalog.image.steps.cutout import Cutout
from catalog.image.steps.flip import Flip
from catalog.image.steps.lighting import Lighting
from catalog.image.steps.pad_crop import PadCrop
from catalog.image.steps.rand_augment import RandAugment
from catalog.image.steps.random_erasing import RandomErasing
from catalog.image.steps.step import InPlaceStep, Step

#: By their names in YAML.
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
