"""Tar files, whose members are read where they lie. A member's name is never used as a path."""

import bz2
import gzip
import lzma
import shutil
import zlib
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import pyarrow as pa

from catalog.errors import DataError
from catalog.progress import progress
from catalog.storage.atomic import write_atomically
from catalog.storage.cache import cache_path, use
from catalog.storage.identity import stamp

_DECOMPRESSORS: dict[bytes, Callable[[Path], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"\xfd7zXZ\0": lzma.open,
    b"\x28\xb5\x2f\xfd": lambda path: pa.input_stream(str(path), "zstd"),
    **{b"BZh%d1AY&SY" % level: bz2.open for level in range(1, 10)},
}
_MOST_MAPPINGS = 8192  # Linux allows a process 65,530 by default.


class Archives:
    """The plain tar files of one source, each mapped on first use. It pickles as paths."""

    def __init__(self, paths: Iterable[Path]) -> None:
        self._files = [(path, stamp(path)) for path in paths]
        self._mapped: dict[int, memoryview] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_mapped": {}}

    def read(self, number: int, offset: int, size: int) -> memoryview:
        if (content := self._mapped.get(number)) is None:
            if len(self._mapped) >= _MOST_MAPPINGS:
                self._mapped = {}
            content = self._mapped[number] = self._map(*self._files[number])
        return content[offset : offset + size]

    @staticmethod
    def _map(path: Path, indexed: tuple[int, int, int]) -> memoryview:
        if not path.exists() or stamp(path) != indexed:
            raise DataError(
                f"{path} was changed or removed after the dataset was opened. "
                "Open the dataset again."
            )
        with pa.memory_map(str(path)) as mapping:
            return memoryview(mapping.read_buffer()).cast("B")


def plain_tar(path: Path) -> Path:
    """The file itself or, since compressed data has no offsets, a plain copy in the cache."""
    try:
        with path.open("rb") as file:
            head = file.read(16)
    except OSError as error:
        raise DataError(f"cannot read {path}: {error.strerror}. Check `files`.") from None
    for magic, decompress in _DECOMPRESSORS.items():
        if head.startswith(magic):
            copy = cache_path("archives", [path.resolve(), stamp(path)], ".tar")
            use(copy, f"Decompressing {path.name}")
            if not copy.exists():
                _decompress(path, decompress, copy)
            return copy
    return path


def _decompress(path: Path, decompress: Callable[[Path], Any], copy: Path) -> None:
    from filelock import FileLock  # Its import takes longer than opening a cached table.

    try:
        copy.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(copy.with_suffix(".lock")):
            if copy.exists():  # Another process made it while we waited.
                return
            with (
                progress(f"Decompressing {path.name}", None, "files"),
                decompress(path) as stream,
                write_atomically(copy) as file,
            ):
                shutil.copyfileobj(stream, file)
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        raise DataError(
            f"cannot decompress {path}: {error}. Copy it again if it is cut short or damaged; "
            "CATALOG_CACHE must name a writable folder with free space."
        ) from None
