"""The index job: from a large table to its last record, each time in a new interpreter."""

import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyarrow import csv

from benchmarks.fresh import declare, measure

_CAPTIONS_AN_IMAGE, _CHUNK = 2, 250_000
_OPEN = "records = catalog.get('big'); records[-1]; assert len(records) == {}"


def measure_indexing(folder: Path, rows: int) -> list[dict[str, Any]]:
    return [result for title in TABLES for result in measure_table(folder, rows, title)]


def measure_table(folder: Path, rows: int, title: str) -> list[dict[str, Any]]:
    """The table and its index take gigabytes, so both are deleted afterwards."""
    format_name, write = TABLES[title]
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        write(path := Path(scratch, "table"), _chunks(rows))
        declare(path.parent, big={"format": format_name, "files": [path.name]})
        return [
            {"contestant": f"{step} {title}, {rows:,} rows"}
            | measure(path.parent, _OPEN.format(rows))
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
