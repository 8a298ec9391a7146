"""Reads a Parquet file, with the checks that pyarrow leaves out."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa

from catalog.errors import DataError
from catalog.extras import MissingExtraError


@contextmanager
def open_parquet(path: Path) -> Iterator[Any]:
    """Errors within the block gain the file's name."""
    try:
        import pyarrow.parquet as pq
    except ImportError as error:  # conda-forge's pyarrow-core, for one.
        raise MissingExtraError(f"{error}. With conda, install the package libparquet.") from None
    try:
        # With these settings a row group is read page by page, however large it is.
        with pq.ParquetFile(
            path, buffer_size=1 << 20, pre_buffer=False, page_checksum_verification=True
        ) as file:
            groups = map(file.metadata.row_group, range(file.num_row_groups))
            _require_count(file, sum(group.num_rows for group in groups))
            yield file
    except DataError as error:
        raise DataError(f"{path}: {error}") from None
    except (pa.ArrowException, OSError, UnicodeError, KeyError) as error:
        raise DataError(
            f"cannot read {path} as Parquet: {error!s:.200} Check `format`, and copy the file "
            "again if it is cut short. If it is a Git LFS pointer, run `git lfs pull`."
        ) from None


def checked_batches(
    file: Any, rows: int, columns: list[str] | None = None
) -> Iterator[pa.RecordBatch]:
    """All rows, in the file's order. Each value can become a Python object."""
    count = 0
    for batch in file.iter_batches(rows, columns=columns, use_threads=False):
        batch.validate(full=True)  # The reader lets text through that is not UTF-8.
        for name, column in zip(batch.schema.names, batch.columns, strict=True):
            _require_convertible(name, column)
        count += len(batch)
        yield batch
    _require_count(file, count)


def inner_types(kind: pa.DataType) -> Iterator[pa.DataType]:
    """`kind` and all that it is made of."""
    yield kind
    for number in range(kind.num_fields):
        yield from inner_types(kind.field(number).type)


def _require_convertible(name: str, column: pa.Array) -> None:
    """Only of times does that depend on the values."""
    has_times = any(map(pa.types.is_temporal, inner_types(column.type)))
    try:
        (column if has_times else column[:1]).to_pylist()
    except (ValueError, OverflowError, KeyError) as error:
        raise DataError(
            f"its column {name!r:.60} holds a value that Python cannot ({error!s:.100}). "
            "Write the file again without it."
        ) from None


def _require_count(file: Any, count: int) -> None:
    if count != file.metadata.num_rows:
        raise DataError(
            f"it is damaged: it holds {count:,} rows, but declares {file.metadata.num_rows:,}. "
            "Copy it again."
        )
