"""The jobs, and who competes in each."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

OURS, BASELINE, CEILING = "catalog", "baseline", "decoding alone"
RAW = "catalog, packed --raw"
PLAIN = "catalog, image_text"
PEERS = ("torchvision v2", "detectron2", "WebDataset", "HF datasets", "SPDL", "LitData", "DALI")


@dataclass(frozen=True)
class Job:
    data: str  #: Which of `data.MAKERS` it reads.
    options: dict[str, Any]  #: For our mapper.
    contestants: tuple[str, ...] = (BASELINE, OURS)
    batch_size: int = 32
    baseline: str = "baseline:baseline"
    source: dict[str, Any] = field(default_factory=dict)  #: Further keys of our entry's source.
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


@dataclass(frozen=True)
class Epochs:
    """Batches that can be gone through again and again."""

    epoch: Callable[[], Iterator[dict[str, Any]]]

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return self.epoch()


_STORED = ("catalog, tar", "catalog, Parquet", "catalog, loose files")
_CROP = {"recipe": "random_resized_crop", "normalize": True}
JOBS = {
    "stretch": Job("photos", {}, (BASELINE, OURS, RAW, CEILING, *PEERS), trains=True),
    "crop": Job("photos", _CROP, (BASELINE, OURS, CEILING, *PEERS)),
    "storage": Job("photos", {}, (BASELINE, OURS, *_STORED)),
    "large": Job("large", {}, (BASELINE, OURS, CEILING), batch_size=4),
    "large crop": Job("large", _CROP, batch_size=4),
    "deit": Job("photos", {"recipe": "deit", "normalize": True}),
    "cifar": Job(
        "cifar",
        {"type": "classification", "recipe": "cifar"},
        batch_size=256,
        source={"columns": {"class_id": "class_id"}},
    ),
    "noun_prompts": Job(
        "photos",
        {"type": "noun_prompts", "recipe": "deit", "multi_label": 3},
        (BASELINE, OURS, PLAIN),
        baseline="task_baselines:nouns",
    ),
    "instruction": Job(
        "photos",
        {
            "type": "instruction",
            "tokenizer": "HuggingFaceTB/SmolLM2-135M-Instruct",
            "add_image_token": True,
        },
        baseline="task_baselines:instruction",
        source={"columns": {"question": "question", "answers": "answers"}},
    ),
    "video_text": Job(
        "clips",
        {
            "type": "video_text",
            "tokenizer": "google-bert/bert-base-uncased",
            "max_video_len": 32,
            "max_length": 96,
            "mask": "textgen",
        },
        batch_size=64,
        baseline="task_baselines:video",
        source={"features": ".", "format": "json", "files": ["clips.json"]},
    ),
}
