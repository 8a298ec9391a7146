"""Derived tables below CATALOG_CACHE. Each is built once per machine and can be deleted."""

import hashlib
import json
import os
from collections.abc import Callable, Iterable
from itertools import chain
from pathlib import Path
from typing import TypeAlias

import platformdirs
import pyarrow as pa

from catalog.errors import DataError
from catalog.progress import progress
from catalog.storage.atomic import write_atomically
from catalog.storage.ipc import MappedFile

_VERSION = 1  # Raise it when cached tables change their meaning.

Rows: TypeAlias = pa.Table | Iterable[pa.RecordBatch | pa.Table]


def cache_folder() -> Path:
    folder = os.environ.get("CATALOG_CACHE") or platformdirs.user_cache_dir("vl-catalog")
    return Path(folder).expanduser().absolute()


def cache_path(kind: str, key: object, suffix: str) -> Path:
    text = json.dumps([_VERSION, key], sort_keys=True, default=str)
    name = hashlib.blake2b(text.encode(), digest_size=16).hexdigest()
    return cache_folder() / kind / f"{name}{suffix}"


def cached_table(key: object, build: Callable[[], Rows], title: str) -> Path:
    """The Arrow file that holds what `build` gives. `key` lists all that this depends on."""
    path = cache_path("tables", key, ".arrow")
    if _is_whole(path):
        return path

    from filelock import FileLock  # Its import takes longer than opening a cached table.

    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_suffix(".lock")):
            if not _is_whole(path):  # Another process may have built it while we waited.
                _write(path, build(), title)
    except OSError as error:
        if isinstance(error, DataError):
            raise
        raise DataError(
            f"cannot build the index {path}: {error}. The sources must be readable, "
            "and CATALOG_CACHE must name a writable folder with free space."
        ) from error
    return path


def _is_whole(path: Path) -> bool:
    try:
        MappedFile(path).table()
    except DataError:
        return False
    return True


def _write(path: Path, rows: Rows, title: str) -> None:
    pieces = iter([rows] if isinstance(rows, pa.Table | pa.RecordBatch) else rows)
    with progress(title, None) as advance:  # Shown already while the first rows are made.
        first = next(pieces, pa.Table.from_batches([], pa.schema([])))
        with write_atomically(path) as file, pa.ipc.new_file(file, first.schema) as writer:
            for piece in chain([first], pieces):
                writer.write(piece)
                advance(piece.num_rows)
