"""Cuts Parquet files into cells, a bounded number of bytes at a time."""

import hashlib
import logging
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from catalog.config.source_files import SourceFiles
from catalog.errors import DataError
from catalog.formats.columns import is_text
from catalog.formats.parquet.layout import Layout, holds_bytes, is_image_struct, layout_of
from catalog.formats.parquet.reading import checked_batches, inner_types, open_parquet
from catalog.formats.tables.cells import ROWS, Cells
from catalog.formats.tables.roles import LABELLED
from catalog.formats.tables.values import FIELDS
from catalog.storage.shard import FILE, FILE_ROW

_log = logging.getLogger("catalog")
# The file's own figures cannot size a chunk: a dictionary shrinks repeated images to nothing.
_IMAGE_ROWS = 256


def parquet_cells(source: SourceFiles) -> Iterator[Cells]:
    first: Layout | None = None
    failures = 0
    for number, path in enumerate(source.files):
        with open_parquet(path) as file:
            if not file.metadata.num_rows:  # Writers give such a file's columns any type.
                continue
            layout = layout_of(file.schema_arrow, source, first.kind if first else None)
            first = first or layout
            if layout.class_names != first.class_names:
                raise DataError("its classes differ from the first file's. Give it its own entry.")
            wanted = {*layout.columns.values(), *(["status"] if layout.is_download else [])}
            image = layout.columns.get("image")
            is_light = image is None or is_text(file.schema_arrow.field(image).type)
            start = 0
            for batch in checked_batches(file, ROWS if is_light else _IMAGE_ROWS, sorted(wanted)):
                rows = np.arange(start, start := start + len(batch))
                if layout.is_download:
                    arrived = np.array([s == "success" for s in batch["status"].to_pylist()], bool)
                    failures += len(batch) - int(arrived.sum())
                    rows = rows[arrived]
                    batch = _only(batch, arrived) if len(rows) else batch[:0]
                if len(batch):
                    yield _cells(path, number, rows.tolist(), batch, layout)
    if failures:
        _log.warning(
            "%d row(s) give no record, since img2dataset failed to download their images.", failures
        )


def _only(batch: pa.RecordBatch, chosen: NDArray[np.bool_]) -> pa.RecordBatch:
    """`batch.filter(chosen)`, which pyarrow lacks for string and binary views."""
    runs = np.flatnonzero(np.diff(chosen, prepend=False, append=False)).reshape(-1, 2).tolist()
    columns = [pa.concat_arrays([column[a:b] for a, b in runs]) for column in batch.columns]
    return pa.record_batch(columns, schema=batch.schema)


def _cells(
    path: Path, number: int, rows: list[int], batch: pa.RecordBatch, layout: Layout
) -> Cells:
    columns = {field: batch[name] for field, name in layout.columns.items()}
    if "image" in columns and is_image_struct(columns["image"].type):
        columns["image"] = _content_or_paths(columns["image"], rows)
    # Further columns, such as scores, keep the type that the file gives them.
    ready = {field: column for field, column in columns.items() if _is_ready(field, column.type)}
    others = {field: column for field, column in columns.items() if field not in ready}
    cells = Cells(path, "row", rows, layout.kind, others, ready)
    if "image" not in ready:
        return cells
    ready = ready | {
        "image": ready["image"].cast(pa.large_binary()),
        FILE: pa.array([number] * len(rows), pa.int32()),
        FILE_ROW: pa.array(rows, pa.int64()),
    }
    ids = columns["image_id"].to_pylist() if "image_id" in columns else [None] * len(rows)
    identities = [
        f"{id_} {hashlib.sha256(image.as_buffer()).hexdigest()}"
        if image.is_valid and layout.kind is not LABELLED
        else f"row {row} of {number}"
        for row, id_, image in zip(rows, ids, ready["image"], strict=True)
    ]
    return replace(cells, ready=ready, identities=identities)


def _is_ready(field: str, kind: pa.DataType) -> bool:
    if field in FIELDS or field.endswith("_id"):
        return field == "image" and holds_bytes(kind)
    # An Arrow file cannot hold a dictionary that changes from one chunk to the next.
    has_dictionary = any(map(pa.types.is_dictionary, inner_types(kind)))
    return not (is_text(kind) or pa.types.is_integer(kind) or has_dictionary)


def _content_or_paths(images: pa.StructArray, rows: list[int]) -> pa.Array:
    content, paths = (pc.struct_field(images, name) for name in ("bytes", "path"))
    only_named = pc.and_(content.is_null(), paths.is_valid())
    if not only_named.true_count:
        return content.cast(pa.large_binary())
    if content.null_count == len(content):
        return paths
    raise DataError(
        f"row {rows[pc.index(only_named, True).as_py()]} only names its image, while others hold "
        "theirs. Write the file again, with all images embedded or with none."
    )
