"""The scale job: each task at one size, and at ten times that."""

import os
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow as pa

from benchmarks.data import SHARD, thumbnails, write_table
from benchmarks.fresh import declare, measure
from benchmarks.indexing import measure_table
from benchmarks.report import Rows

_RECORDS_A_SHARD, _CAPTIONS_AN_IMAGE = 20_000, 20
_FEW_FILES = """
import resource, catalog
resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))
"""
# torch and the tokenizer cost the same at any size, so they are loaded before the clock starts.
_WARM = 'import catalog.cli; next(iter(catalog.build_loader("demo_val", batch_size=1)))'
_LOAD = """
loader = catalog.build_loader("big", batch_size=256, size=16, drop_last=False, infinite=True)
loader.load_state_dict(loader.state_dict() | {"epoch": 7, "step": len(loader) // 2})
next(batches := iter(loader))
result["seconds"] = time.perf_counter() - _start
start = time.perf_counter()
count = sum(len(next(batches)["index"]) for _ in range(min(200, len(loader))))
result["images_per_second"] = count / (time.perf_counter() - start)
result["open_files"] = psutil.Process().num_fds()
"""
_COMMAND = "catalog.cli.app({}, standalone_mode=False)"


def measure_scale(folder: Path, records: int) -> Rows:
    """`records` is the larger size of the many shards; the other tasks take a fixed share of it."""
    tasks: list[tuple[Callable[[Path, int], Rows], int]] = [
        (_many_shards, records),
        (_indexing, records // 10),
        (_commands, max(records // 1000, 100)),
    ]
    rows = []
    for task, size in tasks:
        smaller, larger = (_in_scratch(folder, task, count) for count in (size // 10, size))
        rows += [row for pair in zip(smaller, larger, strict=True) for row in pair]
    return rows


def _in_scratch(folder: Path, task: Callable[[Path, int], Rows], count: int) -> Rows:
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        return task(Path(scratch), count)


def _many_shards(folder: Path, records: int) -> Rows:
    each = min(records, _RECORDS_A_SHARD)
    images = thumbnails(each // _CAPTIONS_AN_IMAGE)["image"]
    texts = pa.array([f"the photograph number {n}" for n in range(each)])
    captions = pa.ListArray.from_arrays(np.arange(0, each + 1, _CAPTIONS_AN_IMAGE), texts)
    for shard in range(shards := records // each):
        ids = np.arange(len(images)) + shard * len(images)
        table = pa.table({"image": images, "caption": captions, "image_id": ids})
        write_table(folder / f"{shard}.arrow", table)
    os.sync()  # Or the disk would still be busy with our writing.
    declare(folder, big={"format": "arrow", "files": [f"{{0..{shards - 1}}}.arrow"]})
    size = f"{records:,} records in {shards:,} shards"
    return [
        {"contestant": f"open {size}"}
        | measure(folder, "catalog.get('big')[-1]", before=_FEW_FILES),
        {"contestant": f"resume and load {size}"}
        | measure(folder, _LOAD, before=_FEW_FILES + _WARM),
    ]


def _indexing(folder: Path, rows: int) -> Rows:
    return measure_table(folder, rows, "CSV")[:1]


def _commands(folder: Path, images: int) -> Rows:
    write_table(folder / SHARD, thumbnails(images))
    declare(folder, big={"format": "arrow", "files": [SHARD]})
    return [
        {"contestant": f"`catalog {command[0]}`, {images:,} images"}
        | measure(folder, _COMMAND.format(command), before=_WARM)
        for command in (["pack", "big", "packed"], ["check", "big"])
    ]
