"""Reads pickles of plain values and numeric NumPy arrays, from Python 2 and 3. Runs no code."""

from pathlib import Path
from typing import Any

from catalog.errors import DataError
from catalog.formats.pickles.stand_ins import RefusalError
from catalog.formats.pickles.steps import Builder


def read_pickle(path: Path) -> dict[Any, Any]:
    """The dict that `path` holds. Keys that are bytes become text, as Python 2 meant them.

    Its values may share their parts a billion times over, so never walk or print them in depth.
    """
    try:
        content = Builder(path.read_bytes()).build()
    except RefusalError as error:
        raise DataError(
            f"{path} asks for {error}, and only plain values and numeric arrays are read from a "
            "pickle. Download the published file again."
        ) from None
    except OSError as error:
        raise DataError(f"cannot read {path}: {error.strerror}. Put the file there.") from None
    except (ValueError, TypeError, LookupError, OverflowError, AttributeError) as error:
        raise DataError(
            f"cannot read {path}: it is cut short, or no pickle ({error!s:.100}). "
            "Download and unpack it again."
        ) from None
    if not isinstance(content, dict):
        raise DataError(f"{path} holds a {type(content).__name__}, not a dict. Check `files`.")
    return content
