"""The rows of labelled images, which all classification formats share."""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike, NDArray

from catalog.config.class_lists import Classes
from catalog.errors import DataError


def labelled_rows(images: pa.Array, ids: ArrayLike, classes: Classes | None) -> pa.RecordBatch:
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
    if outside := [value for value in values if value not in allowed]:
        raise DataError(
            f"{path} has the label {outside[0]!s:.20}, but its classes run from {allowed.start} to "
            f"{allowed.stop - 1}. Check that the file and the class names belong together."
        )
    return np.array(values, np.int64)
