"""Default collation: numbers and tensors are stacked, and other values are gathered in lists."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor

from catalog.core.errors import ConfigError

Sample = dict[str, Any]
Batch = dict[str, Any]


def collate(samples: Sequence[Mapping[str, Any]]) -> Batch:
    """Join the values of each key that all samples have."""
    return {key: join_values(key, values) for key, values in shared_fields(samples).items()}


def shared_fields(
    samples: Sequence[Mapping[str, Any]], without: Collection[str] = ()
) -> dict[str, list[Any]]:
    """List the values of each key that all samples have."""
    fields = {}
    for key in samples[0]:
        if key not in without:
            values = [sample[key] for sample in samples if key in sample]
            if len(values) == len(samples):
                fields[key] = values
    return fields


def join_values(key: str, values: list[Any]) -> Any:
    """Stack numbers, arrays and tensors, collate dicts, and leave all else as a list.

    Image ids always stay a list, since some datasets' ids are text.
    """
    if key == "image_id":
        return values
    if type(values[0]) in (int, float, bool) and {type(values[0])} == set(map(type, values)):
        with suppress(OverflowError):  # An integer beyond int64.
            return _tensor_of(values)
    if all(isinstance(value, Mapping) for value in values):
        return collate(values)
    if all(map(_is_numeric_array, values)):
        shapes = {tuple(value.shape) for value in values}
        if len(shapes) > 1:
            raise ConfigError(
                f'cannot stack "{key}", which comes in the shapes {sorted(shapes)[:3]}. '
                "Give it one shape, or pass collate=False."
            )
        return torch.stack(
            [v if isinstance(v, Tensor) else torch.from_numpy(v.copy()) for v in values]
        )
    if all(isinstance(v, int | float | np.number) for v in values):
        with suppress(OverflowError, RuntimeError, ValueError):  # An integer beyond int64.
            return torch.tensor(values)
    return values


def _tensor_of(numbers: list[Any]) -> Tensor:
    """Like `torch.tensor(numbers)`, but through NumPy, since torch would release the GIL."""
    kind = type(numbers[0])
    if kind is float and torch.get_default_dtype() != torch.float32:
        return torch.tensor(numbers)
    with np.errstate(over="ignore"):
        return torch.from_numpy(np.array(numbers, np.float32 if kind is float else kind))


def _is_numeric_array(value: object) -> bool:
    return isinstance(value, Tensor) or (
        isinstance(value, np.ndarray) and value.dtype.kind in "biufc"
    )
