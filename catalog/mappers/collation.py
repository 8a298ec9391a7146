"""Between a list of samples and a batch: tensors are stacked, and all else is listed."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor

from catalog.core.columnar import arange
from catalog.core.errors import ConfigError

Sample = dict[str, Any]
Batch = dict[str, Any]


def collate(samples: Sequence[Mapping[str, Any]], without: Collection[str] = ()) -> Batch:
    """Keeps the keys that all samples have. Ids stay a list, since they may be text."""
    batch = {}
    for key in samples[0]:
        if key not in without:
            values = [sample[key] for sample in samples if key in sample]
            if len(values) == len(samples):
                batch[key] = _join(key, values)
    return batch


def join_fields(fields: Mapping[str, list[Any]]) -> Batch:
    """As `collate`, for values that are already listed by key."""
    return {key: _join(key, values) for key, values in fields.items()}


def _join(key: str, values: list[Any]) -> Any:
    if key == "image_id":
        return values
    if type(values[0]) in (int, float, bool) and {type(values[0])} == set(map(type, values)):
        with suppress(OverflowError):  # Through NumPy, since torch.tensor releases the GIL.
            return _tensor_of(values)
    if all(isinstance(value, Mapping) for value in values):
        return collate(values)
    if all(map(_is_numeric_array, values)):
        if len(shapes := {tuple(value.shape) for value in values}) > 1:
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
    kind = type(numbers[0])
    if kind is float and torch.get_default_dtype() != torch.float32:
        return torch.tensor(numbers)
    with np.errstate(over="ignore"):
        return torch.from_numpy(np.array(numbers, np.float32 if kind is float else kind))


def _is_numeric_array(value: object) -> bool:
    return isinstance(value, Tensor) or (
        isinstance(value, np.ndarray) and value.dtype.kind in "biufc"
    )


def caption_rows(counts: list[int]) -> Tensor:
    """For samples with these numbers of captions: each caption's row in the batch."""
    return torch.from_numpy(arange(len(counts)).repeat(counts))


def rows_of(value: Any, count: int) -> list[Any]:
    """The inverse of collating: each sample's part of `value`."""
    if isinstance(value, Mapping):
        columns = {key: rows_of(item, count) for key, item in value.items()}
        rows = zip(*columns.values(), strict=True) if columns else [()] * count
        return [dict(zip(columns, row, strict=True)) for row in rows]
    if isinstance(value, Tensor):
        return value.tolist() if value.ndim == 1 else list(value.unbind())
    return list(value)
