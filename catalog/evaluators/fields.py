"""Reads a model's inputs and outputs, which come as lists of dicts or as batches."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from catalog.errors import PredictionError, abridge

Fields = Mapping[str, Any]
Floats = NDArray[np.floating[Any]]

#: What evaluators need of a batch. Each of these has one value for each sample.
_INPUT_KEYS = (
    *("index", "image_id", "video_id", "image_key", "file_name"),
    *("dataset", "arr_id", "cur_id", "captions", "class_id"),
)


def samples_of(inputs: Fields | Sequence[Fields]) -> Sequence[Fields]:
    """One dict for each sample."""
    if not isinstance(inputs, Mapping):
        return require_dicts(inputs, "inputs")
    keys = [key for key in _INPUT_KEYS if key in inputs]
    if not keys:
        raise PredictionError('the batch does not say what it holds. Keep its "index".')
    return split(inputs, keys, len(require_list(inputs, keys[0])))


def split(batch: Fields, keys: Iterable[str], count: int) -> list[dict[str, Any]]:
    """Each of `count` samples' values of `keys`."""
    columns = {key: require_list(batch, key) for key in keys}
    for key, column in columns.items():
        require_length(f'values in "{key}"', len(column), count)
    return [{key: column[slot] for key, column in columns.items()} for slot in range(count)]


def require_dicts(values: object, what: str) -> Sequence[Fields]:
    if not isinstance(values, list | tuple):
        raise PredictionError(f"the {what} are {_kind(values)}. Give a dict or a list of dicts.")
    for slot, value in enumerate(values):
        if not isinstance(value, Mapping):
            raise PredictionError(
                f"item {slot} of the {what} is {_kind(value)}. Give a dict for every sample."
            )
    return values


def require_length(what: str, found: int, count: int, of: str = "samples") -> None:
    if found != count:
        raise PredictionError(f"there are {found} {what} for {count} {of}. Give one for each.")


def require(fields: Fields, key: str) -> Any:
    if fields.get(key) is None:
        given = [str(name) for name, value in fields.items() if value is not None]
        raise PredictionError(
            f'"{key}" is missing (found: {abridge(given, 8) or "nothing"}). '
            "Give it for every sample."
        )
    return fields[key]


def require_text(fields: Fields, key: str) -> str:
    if not isinstance(text := require(fields, key), str):
        raise PredictionError(f'"{key}" is {text!r:.60}. Give one decoded string.')
    return text


def require_list(fields: Fields, key: str) -> Sequence[Any]:
    if not isinstance(values := native(require(fields, key)), list | tuple):
        raise PredictionError(f'"{key}" is {_kind(values)}. Give a list.')
    return values


def floats(value: Any, key: str, *axes: str) -> Floats:
    """`value` as an array with those axes, in at least single precision.

    A tensor is copied, since a model may write its next outputs into the same memory.
    """
    if isinstance(value, Tensor):
        dtype = value.dtype if value.is_complex() or value.dtype == torch.float64 else torch.float32
        value = value.detach().to("cpu", dtype, copy=True).numpy()
    else:
        try:
            value = np.asarray(value)
            value = value.astype(np.promote_types(value.dtype, np.float32))
        except (TypeError, ValueError, RuntimeError):
            raise PredictionError(f'"{key}" is {_kind(value)}. Give a tensor.') from None
    if value.dtype.kind != "f":
        raise PredictionError(f'"{key}" holds {value.dtype.name}. Give a tensor of real numbers.')
    if value.ndim != len(axes) or not value.size:
        raise PredictionError(
            f'"{key}" has the shape {list(value.shape)}. It must be [{", ".join(axes)}].'
        )
    return value


def native(value: Any) -> Any:
    """Tensors and NumPy values as Python's own, which compare and hash by value."""
    return value.tolist() if hasattr(value, "tolist") else value


def _kind(value: object) -> str:
    return "None" if value is None else f"of the type {type(value).__name__}"
