"""Where a batch of pixels is wanted."""

from typing import NamedTuple

import torch

from catalog.image.resident import ResidentPixels


class Target(NamedTuple):
    device: torch.device
    decodes: bool = False  #: Whether JPEGs are decoded and resized on that device.
    resident: ResidentPixels | None = None


CPU = Target(torch.device("cpu"))
