"""Decides which records go into which file. Every rank and every rerun decides alike."""

import hashlib
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from catalog.errors import ConfigError, DataError, reading
from catalog.formats.packed import read_label
from catalog.packing.rows import RowMaker, image_starts
from catalog.storage.ipc import MappedFile


@dataclass(frozen=True)
class PlannedShard:
    rows: RowMaker
    path: Path
    span: range  #: Its records.
    source: str  #: The fingerprint of all the records.

    @cached_property
    def job(self) -> str:
        """Differs whenever the shard would. The fingerprint does not cover loose images."""
        digest = hashlib.sha256(f"{self.source} {self.rows.storage} {self.span}".encode())
        records = self.rows.records
        if any(shard.images for shard in records.shards):
            for starts in image_starts(records, self.span):
                for record in records.select(starts).records:
                    with suppress(KeyError, OSError, ValueError):  # Packing reports absent files.
                        status = Path(record["file_name"]).stat()
                        digest.update(f" {status.st_size} {status.st_mtime_ns}".encode())
        return digest.hexdigest()

    def is_written(self) -> bool:
        try:
            label = read_label(MappedFile(self.path).table().schema)
        except DataError:
            return False
        return label is not None and label.job == self.job


def plan_shards(rows: RowMaker, folder: Path, stem: str, shard_size: int) -> list[PlannedShard]:
    """Shards of `shard_size` images, named as ViLT's are: STEM.arrow, or STEM_0.arrow and on."""
    if Path(stem).name != stem or set(stem) & set("{}*?\\"):
        raise ConfigError(f'"{stem}" cannot be a file stem. Pass a plain one with --name.')
    records = rows.records
    starts, images = [], 0
    for piece in image_starts(records, range(len(records))):
        starts += piece[-images % shard_size :: shard_size].tolist()
        images += len(piece)
    names = [f"{stem}_{n}.arrow" for n in range(len(starts))] if starts[1:] else [f"{stem}.arrow"]
    fingerprint = records.fingerprint()
    return [
        PlannedShard(rows, folder / name, span, fingerprint)
        for name, span in zip(names, map(range, starts, [*starts[1:], len(records)]), strict=True)
    ]


def refuse_overwrites(rows: RowMaker, shards: list[PlannedShard], *, force: bool) -> None:
    """Looks at all ranks' files, so that nothing is written if anything is in the way."""
    sources = {path.resolve() for shard in rows.records.shards for path in shard.origins}
    for shard in shards:
        where = f"{rows.records.name}: {shard.path}"
        if shard.path.resolve() in sources:
            raise ConfigError(
                f"{where} is one of its own sources. Choose another folder or --name."
            )
        with reading(rows.records.name):
            is_foreign = not force and shard.path.exists() and not shard.is_written()
        if is_foreign:
            raise ConfigError(
                f"{where} exists, and is not from this data with these options. "
                "Choose another folder or --name, or replace it with --force."
            )
