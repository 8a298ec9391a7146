"""The `parquet` format: tables of paths, or of images as Hugging Face and img2dataset write."""

from collections.abc import Iterator

import pyarrow as pa

from catalog.config.class_lists import Classes
from catalog.config.source_files import SourceFiles
from catalog.formats.format import Format
from catalog.formats.parquet.layout import layout_of
from catalog.formats.parquet.reading import open_parquet
from catalog.formats.parquet.rows import parquet_cells
from catalog.formats.tables.indexing import index_rows


def read_parquet(source: SourceFiles) -> Iterator[pa.RecordBatch]:
    return index_rows(parquet_cells(source), source)


def _classes(source: SourceFiles) -> Classes | None:
    with open_parquet(source.files[0]) as file:
        if not file.metadata.num_rows and not file.schema_arrow.metadata:
            return None
        names = layout_of(file.schema_arrow, source).class_names
    return Classes.named(names) if names else None


PARQUET = Format(
    read=read_parquet,
    needs=("files",),
    takes=("images", "features", "classes"),
    options={},
    find_classes=_classes,
    names_fields=True,
)
