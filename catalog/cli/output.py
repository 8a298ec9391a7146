"""How commands print results and write files."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from catalog.errors import CatalogError, ConfigError
from catalog.progress import printable
from catalog.storage.atomic import write_atomically


def print_json(result: Any) -> None:
    print(json.dumps(result, indent=2))


def aligned(rows: Sequence[Sequence[str]], sides: str) -> list[list[str]]:
    """Cells of one line each, padded to their column's width. A side is "<" or ">"."""
    rows = [[printable(cell).replace("\n", " ") for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    forms = [f"{side}{width}" for side, width in zip(sides, widths, strict=True)]
    return [list(map(format, row, forms)) for row in rows]


def prepare(path: Path) -> None:
    """Makes an output's folder. Call it before long work, so that a wrong path fails early."""
    with _explaining(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        # Renaming a draft would put a plain file in the place of a device or a pipe.
        if path.exists() and not path.is_file():
            raise ConfigError(f"cannot write {path}: it is no plain file. Choose another path.")


@contextmanager
def writing(path: Path) -> Iterator[BinaryIO]:
    """After a failure, `path` is as it was."""
    prepare(path)
    with _explaining(path), write_atomically(path) as file:
        yield file


@contextmanager
def _explaining(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise CatalogError(
            f"cannot write {path}: {error.strerror or error}. "
            "Choose a file in a writable folder with free space."
        ) from None
