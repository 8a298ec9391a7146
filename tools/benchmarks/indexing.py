"""The index job: from a large table to its last record, each time in a new interpreter."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyarrow import csv

_CAPTIONS_AN_IMAGE, _CHUNK = 2, 250_000
# The peak is sampled, since the system's own figure counts the pages of mapped files too.
_PROGRAM = """
import json, sys, threading, time, psutil, catalog
def private(process=psutil.Process()):
    memory = process.memory_info()
    return (memory.rss - getattr(memory, "shared", 0)) / 1e6
def watch():
    global peak
    while not time.sleep(0.02):
        peak = max(peak, private())
peak = private()
threading.Thread(target=watch, daemon=True).start()
start = time.perf_counter()
catalog.register("big", source=json.loads(sys.argv[1]), role="train")
records = catalog.get("big")
records[-1]
seconds = time.perf_counter() - start
assert len(records) == int(sys.argv[2])
print(json.dumps({"seconds": seconds, "private_mb": max(peak, private())}))
"""


def measure_indexing(folder: Path, rows: int) -> list[dict[str, Any]]:
    return [result for title in TABLES for result in measure_table(folder, rows, title)]


def measure_table(folder: Path, rows: int, title: str) -> list[dict[str, Any]]:
    """The table and its index take gigabytes, so both are deleted afterwards."""
    format_name, write = TABLES[title]
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        write(path := Path(scratch, "table").absolute(), _chunks(rows))
        source = json.dumps({"format": format_name, "files": [str(path)]})
        command = [sys.executable, "-c", _PROGRAM, source, str(rows)]
        variables = os.environ | {"CATALOG_CACHE": str(path.with_name("cache"))}
        return [
            {"contestant": f"{step} {title}, {rows:,} rows"}
            | json.loads(subprocess.check_output(command, env=variables))
            for step in ("indexing", "reopening")
        ]


def _chunks(rows: int) -> Iterator[pa.Table]:
    for start in range(0, rows, _CHUNK):
        numbers = np.arange(start, min(start + _CHUNK, rows))
        row, image = (
            pa.array(n).cast(pa.string()) for n in (numbers, numbers // _CAPTIONS_AN_IMAGE)
        )
        caption = _joined("a caption of the usual length, in row ", row)
        yield pa.table({"image": _joined("photos/", image, ".jpg"), "caption": caption})


def _joined(*texts: str | pa.Array) -> pa.Array:
    return pc.binary_join_element_wise(*texts, "")


def _write_csv(path: Path, chunks: Iterator[pa.Table]) -> None:
    with path.open("wb") as file:
        for number, chunk in enumerate(chunks):
            csv.write_csv(chunk, file, csv.WriteOptions(include_header=number == 0))


def _write_lines(path: Path, chunks: Iterator[pa.Table]) -> None:
    with path.open("w") as file:
        for chunk in chunks:
            lines = _joined(
                '{"image": "', chunk["image"], '", "caption": "', chunk["caption"], '"}\n'
            )
            file.writelines(lines.to_pylist())


def _write_parquet(path: Path, chunks: Iterator[pa.Table]) -> None:
    with pq.ParquetWriter(
        path, pa.schema({"image": pa.string(), "caption": pa.string()})
    ) as writer:
        for chunk in chunks:
            writer.write_table(chunk)


TABLES: dict[str, tuple[str, Callable[[Path, Iterator[pa.Table]], None]]] = {
    "CSV": ("csv", _write_csv),
    "JSON Lines": ("json", _write_lines),
    "Parquet": ("parquet", _write_parquet),
}
