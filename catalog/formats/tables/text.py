"""Opens a source's text file in the entry's encoding."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from catalog.errors import DataError


@contextmanager
def open_text(path: Path, encoding: str | None) -> Iterator[TextIO]:
    """Every kind of line end reads as a newline, and a byte-order mark is dropped."""
    try:
        with path.open(encoding=encoding or "utf-8") as file:
            if file.read(1) != "\ufeff":
                file.seek(0)
            yield file
    except UnicodeError as error:
        raise DataError(
            f"cannot read {path} as {encoding or 'UTF-8'} text: {error}. Unpack it if it is "
            "compressed; otherwise name its `encoding` in the source, such as utf-16 or cp1252."
        ) from None
