"""The jobs, and who competes in each."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

OURS, BASELINE, CEILING = "catalog", "baseline", "decoding alone"
RAW = "catalog, packed --raw"
PEERS = ("torchvision v2", "detectron2", "WebDataset", "HF datasets", "SPDL", "LitData", "DALI")


@dataclass(frozen=True)
class Job:
    data: str  #: Which of `data.MAKERS` it reads.
    options: dict[str, Any]  #: For our mapper.
    contestants: tuple[str, ...] = (BASELINE, OURS)
    batch_size: int = 32
    trains: bool = False  #: Whether a training step is run beside each contestant too.


@dataclass(frozen=True)
class Setting:
    """All that a contestant is told."""

    job: str
    folder: Path
    cores: int
    device: str
    batch_size: int
    options: dict[str, Any] = field(default_factory=dict)


_CROP = {"recipe": "random_resized_crop", "normalize": True}
JOBS = {
    "stretch": Job("photos", {}, (BASELINE, OURS, RAW, CEILING, *PEERS), trains=True),
    "crop": Job("photos", _CROP, (BASELINE, OURS, CEILING, *PEERS)),
    "large": Job("large", {}, (BASELINE, OURS, CEILING), batch_size=4),
    "large crop": Job("large", _CROP, batch_size=4),
    "deit": Job("photos", {"recipe": "deit", "normalize": True}),
    "cifar": Job("cifar", {"type": "classification", "recipe": "cifar"}, batch_size=256),
}
