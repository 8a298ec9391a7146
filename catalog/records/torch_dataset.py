"""Records for detectron2, which copies anything but a torch Dataset into a list."""

from torch.utils.data import Dataset

from catalog.records.sequence import Records
from catalog.storage.shard import Record


class TorchRecords(Records, Dataset[Record]):
    """A class of its own, so that opening records elsewhere does not import torch."""
