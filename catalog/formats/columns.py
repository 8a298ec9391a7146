"""Finds the columns that hold images, captions and ids, and checks their types."""

from collections.abc import Callable, Mapping

import pyarrow as pa

from catalog.core.errors import DataError, suggest
from catalog.storage.ipc import pixel_size
from catalog.storage.shard import OWN_COLUMNS

STANDARD_FIELDS = ("image_id", "caption", "image")
#: Keys that records and batches already use; detectron2 filters on `annotations`.
_RESERVED = {"dataset", "captions", "arr_id", "cur_id", "file_name", "index", "annotations"}


def is_text(kind: pa.DataType) -> bool:
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    return kind in (pa.string(), pa.large_string(), pa.string_view(), pa.null())


def is_list(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def is_bytes(kind: pa.DataType) -> bool:
    return kind in (pa.binary(), pa.large_binary(), pa.binary_view())


_TYPES: dict[str, tuple[Callable[[pa.DataType], bool], str]] = {
    "image": (
        lambda kind: is_bytes(kind) or is_text(kind) or pixel_size(kind) is not None,
        "encoded images, their paths, or uint8 tensors of shape [3, H, W]",
    ),
    "caption": (
        lambda kind: is_text(kind.value_type if is_list(kind) else kind),
        "text or lists of text",
    ),
    "class_id": (pa.types.is_integer, "integers"),
    "image_id": (lambda kind: is_text(kind) or pa.types.is_integer(kind), "text or integers"),
}


def match_columns(
    schema: pa.Schema,
    given: Mapping[str, str | None],
    required: tuple[str, ...],
    *,
    keep_others: bool,
) -> dict[str, str]:
    """Each record field's column, whatever its letter case. `given` is the entry's `columns`."""
    columns = {}
    for field in dict.fromkeys((*STANDARD_FIELDS, *given)):
        if (wanted := given.get(field, field)) is None:
            continue
        if column := _find(schema, wanted):
            columns[field] = column
        elif field in required or field in given:
            raise DataError(
                f'it has no column "{wanted}", only {", ".join(schema.names) or "none"}. '
                f"Name the right one, as in `columns: {{{field}: NAME}}`.",
                key="columns",
            )
    if keep_others:
        taken = {*columns.values(), *given, *OWN_COLUMNS}
        columns |= {name: name for name in schema.names if name not in taken}
    for field, column in columns.items():
        _check(field, schema.field(column))
    return columns


def _find(schema: pa.Schema, wanted: str) -> str | None:
    matches = [name for name in schema.names if name == wanted] or [
        name for name in schema.names if name.strip().lower() == wanted.strip().lower()
    ]
    if len(matches) > 1:
        raise DataError(f'each of the columns {matches} could be "{wanted}". Rename all but one.')
    return next(iter(matches), None)


def _check(field: str, column: pa.Field) -> None:
    if field in _RESERVED:
        raise DataError(f'"{field}" cannot name a field. {suggest(field, STANDARD_FIELDS)}')
    if field in _TYPES and not _TYPES[field][0](column.type):
        raise DataError(
            f'its column "{column.name}" holds {column.type}, not {_TYPES[field][1]}. '
            f"Name the right one, as in `columns: {{{field}: NAME}}`.",
            key="columns",
        )
