"""Where a batch of pixels is wanted."""

from typing import NamedTuple

import torch


class Target(NamedTuple):
    device: torch.device
    decodes: bool = False  #: Whether JPEGs are decoded and resized on that device.


CPU = Target(torch.device("cpu"))
