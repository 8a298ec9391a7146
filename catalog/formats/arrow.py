"""The `arrow` format: ViLT-style shards, mapped where they lie."""

from pathlib import Path

from catalog.storage.cache import cached_table
from catalog.storage.identity import stamp
from catalog.storage.ipc import MappedFile


def open_arrow(path: Path) -> MappedFile:
    """The file itself or, since compressed rows cannot be mapped, a plain copy in the cache."""
    file = MappedFile(path)
    if not file.is_compressed():
        return file
    key = ["arrow", path.resolve(), stamp(path)]
    return MappedFile(cached_table(key, file.batches, f"Decompressing {path.name}"))
