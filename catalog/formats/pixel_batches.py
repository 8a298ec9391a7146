"""The pickled batches in which CIFAR and the downsampled ImageNets are published."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from catalog.errors import DataError
from catalog.formats.labelled import checked_labels
from catalog.formats.pickles import read_pickle


def read_batch(
    path: Path, side: int, label_keys: tuple[str, ...], allowed: range
) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
    """Its `[N, 3, side, side]` pixels, and the labels under the first of `label_keys` it has."""
    batch = read_pickle(path)
    key = next((key for key in label_keys if key in batch), None)
    if key is None or "data" not in batch:
        raise DataError(
            f'{path} needs the keys "data" and "{label_keys[0]}", but has {[*batch]!r:.200}. '
            "Check the entry's `files` and `format`."
        )
    data, length = batch["data"], 3 * side * side
    if not isinstance(data, np.ndarray) or (data.dtype, data.shape[1:]) != (np.uint8, (length,)):
        raise DataError(
            f'"data" in {path} is not a uint8 array of {length} values an image, as {side}x{side} '
            "images give. Check the entry's `files` and `format`."
        )
    return data.reshape(-1, 3, side, side), checked_labels(batch[key], len(data), allowed, path)
