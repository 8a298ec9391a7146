"""Records for detectron2, which copies anything but a torch Dataset into a list."""

from torch.utils.data import Dataset

from catalog.records.sequence import Records
from catalog.storage.shard import Record


class TorchRecords(Records, Dataset[Record]):
    """`Records` as a torch Dataset. It is kept apart so that sequence.py need not import torch."""
