"""The few functions that a pickle may call.

It never gets hold of NumPy, whose constructors can be made to treat bytes as object pointers.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray


class RefusalError(Exception):
    pass


@dataclass
class Draft:
    """An array or a type, which a pickle makes in one step and fills in another."""

    fill: Callable[..., object]
    filled: object = None


def _type(code: str, _align: object, _copy: object) -> Draft:
    if not re.fullmatch(r"[biufSU][0-9]{1,6}", code):
        raise RefusalError(f"an array of the type {code!r:.20}")
    return Draft(lambda *state: np.dtype(code).newbyteorder(state[1]))


def _array(data: Any, kind: Any, shape: Any = (), order: Any = "C") -> NDArray[Any]:
    raw = data.encode("latin-1") if isinstance(data, str) else data
    if not isinstance(raw, bytes | bytearray) or not isinstance(kind, np.dtype):
        raise TypeError("an array lacks its data or type")
    return np.frombuffer(raw, kind).reshape(shape, order=order)


def _filled_array(_version: int, shape: Any, kind: Any, is_fortran: Any, data: Any) -> NDArray[Any]:
    return _array(data, kind, shape, "F" if is_fortran else "C")


_STAND_INS: dict[str, Callable[..., object] | None] = {
    "numpy.dtype": _type,
    "numpy.ndarray": None,
    "numpy.core.multiarray._reconstruct": lambda _class, _shape, _code: Draft(_filled_array),
    "numpy.core.multiarray.scalar": lambda kind, data: _array(data, kind).item(),
    "numpy.core.numeric._frombuffer": _array,
    # How Python 3 writes bytes in the protocols that Python 2 can read.
    "_codecs.encode": lambda text, _: text.encode("latin-1"),
    "__builtin__.bytes": lambda: b"",
}


def stand_in(name: str) -> object:
    if (name := name.replace("numpy._core.", "numpy.core.")) not in _STAND_INS:
        raise RefusalError(f"{name!r:.100}")
    return _STAND_INS[name]
