"""Reads pickles of plain values and numeric NumPy arrays, from Python 2 and 3. Runs no code.

The pickle never gets hold of NumPy itself, whose constructors can be made to treat bytes as
object pointers. It fills in stand-ins, from which the arrays are built afterwards.
"""

import pickle
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from catalog.errors import DataError


def read_pickle(path: Path) -> dict[Any, Any]:
    """The dict that `path` holds. Keys that are bytes become text, as Python 2 meant them."""
    try:
        with path.open("rb") as file:
            content = _finished(_Unpickler(file, encoding="latin-1").load(), {})
    except _RefusalError as error:
        raise DataError(
            f"{path} asks for {error}, and only plain values and numeric arrays are read from a "
            "pickle. Download the published file again."
        ) from None
    except OSError as error:
        raise DataError(f"cannot read {path}: {error.strerror}. Put the file there.") from None
    except Exception as error:  # A damaged pickle can raise nearly anything.
        raise DataError(
            f"cannot read {path}: it is cut short, or no pickle ({error!r:.100}). "
            "Download and unpack it again."
        ) from None
    if not isinstance(content, dict):
        raise DataError(f"{path} holds a {type(content).__name__}, not a dict. Check `files`.")
    return content


class _RefusalError(Exception):
    pass


class _Type:
    def __init__(self, code: str, *_: object) -> None:
        if not re.fullmatch(r"[biufSU]\d+", code):
            raise _RefusalError(f"an array of the type {code!r}")
        self.dtype = np.dtype(code)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.dtype = self.dtype.newbyteorder(state[1])


class _Array:
    def __init__(self, *_: object) -> None:
        self.array: NDArray[Any] | None = None

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        shape, kind, is_fortran, data = state[-4:]
        self.array = _view(data, kind, shape, "F" if is_fortran else "C")


def _view(data: Any, kind: _Type, shape: Any = (), order: Any = "C") -> NDArray[Any]:
    raw = data.encode("latin-1") if isinstance(data, str) else data
    return np.frombuffer(raw, kind.dtype).reshape(shape, order=order)


def _from_buffer(*layout: Any) -> _Array:
    result = _Array()
    result.array = _view(*layout)
    return result


_STAND_INS: dict[str, Callable[..., object]] = {
    "numpy.dtype": _Type,
    "numpy.ndarray": _Array,
    "numpy.core.multiarray._reconstruct": _Array,
    "numpy.core.multiarray.scalar": lambda kind, data: _view(data, kind).item(),
    "numpy.core.numeric._frombuffer": _from_buffer,
    # How Python 3 writes bytes in the protocols that Python 2 can read.
    "_codecs.encode": lambda text, _: text.encode("latin-1"),
    "__builtin__.bytes": lambda: b"",
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        wanted = f"{module}.{name}"
        stand_in = _STAND_INS.get(wanted.replace("numpy._core.", "numpy.core."))
        if stand_in is None:
            raise _RefusalError(f"{wanted!r:.100}")
        # A new function each time, since a pickle may set attributes on what it is given.
        return lambda *arguments: stand_in(*arguments)


def _finished(value: Any, done: dict[int, Any]) -> Any:
    """`value` with arrays for their stand-ins. `done` keeps shared parts from multiplying."""
    if isinstance(value, _Array):
        return value.array
    if not isinstance(value, dict | list | tuple):
        return value
    if id(value) not in done:
        done[id(value)] = (
            {as_text(key): _finished(item, done) for key, item in value.items()}
            if isinstance(value, dict)
            else type(value)(_finished(item, done) for item in value)
        )
    return done[id(value)]


def as_text(value: Any) -> Any:
    return value.decode("latin-1") if isinstance(value, bytes) else value
