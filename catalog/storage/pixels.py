"""Columns of ready pixels: Arrow's standard tensor type, uint8 `[3, H, W]` a row."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray


def pixel_size(kind: pa.DataType) -> tuple[int, int] | None:
    """The height and width of a column of ready pixels; None for any other type."""
    if not isinstance(kind, pa.FixedShapeTensorType) or kind.value_type != pa.uint8():
        return None
    match kind.shape, kind.permutation:
        case [3, height, width], None | [0, 1, 2]:
            return height, width
    return None


def pixel_array(images: NDArray[np.uint8]) -> pa.Array:
    """A column of `[N, 3, H, W]` images."""
    kind = pa.fixed_shape_tensor(pa.uint8(), images.shape[1:])
    values = pa.array(np.ascontiguousarray(images).reshape(-1))
    return kind.wrap_array(pa.FixedSizeListArray.from_arrays(values, kind.storage_type.list_size))
