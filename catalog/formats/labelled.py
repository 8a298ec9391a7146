"""What the classification formats share: rows of labelled images, and pickled pixel batches."""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike, NDArray

from catalog.core.errors import DataError
from catalog.formats.classes import Classes
from catalog.formats.pickles import read_pickle


def labelled_rows(images: pa.Array, ids: ArrayLike, classes: Classes | None) -> pa.RecordBatch:
    """Rows with the columns `image`, `class_id` and `class_name`."""
    assert classes is not None
    class_id = pa.array(np.asarray(ids, np.int64))
    class_name = pa.array(classes.names, pa.string()).take(class_id)
    return pa.record_batch({"image": images, "class_id": class_id, "class_name": class_name})


def checked_labels(labels: Any, count: int, allowed: range, path: Path) -> NDArray[np.int64]:
    """`labels` as an array, provided that it holds `count` whole numbers from `allowed`."""
    values = labels.ravel().tolist() if isinstance(labels, np.ndarray) else labels
    is_flat = isinstance(values, list | tuple) and all(type(value) is int for value in values)
    if not is_flat or len(values) != count:
        raise DataError(
            f"{path} does not hold one whole number as the label of each of its {count:,} images. "
            "Download it again."
        )
    outside = [value for value in values if value not in allowed]
    if outside:
        raise DataError(
            f"{path} has the label {outside[0]!s:.20}, but its classes run from {allowed.start} to "
            f"{allowed.stop - 1}. Check that the file and the class names belong together."
        )
    return np.array(values, np.int64)


def read_batch(
    path: Path, side: int, label_keys: tuple[str, ...], allowed: range
) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
    """Read a CIFAR-style pickle.

    Returns:
        Its `[N, 3, side, side]` pixels, and the labels under the first of `label_keys` that it has.
    """
    batch = read_pickle(path)
    key = next((key for key in label_keys if key in batch), None)
    if key is None or "data" not in batch:
        raise DataError(
            f'{path} needs the keys "data" and "{label_keys[0]}", but has {[*batch]!r:.200}. '
            "Check the entry's `files` and `format`."
        )
    data = batch["data"]
    length = 3 * side * side
    if not isinstance(data, np.ndarray) or (data.dtype, data.shape[1:]) != (np.uint8, (length,)):
        raise DataError(
            f'"data" in {path} is not a uint8 array of {length} values an image, as {side}x{side} '
            "images give. Check the entry's `files` and `format`."
        )
    return data.reshape(-1, 3, side, side), checked_labels(batch[key], len(data), allowed, path)
