"""Tells from a Parquet file's schema which column gives each field."""

from dataclasses import dataclass

import msgspec
import pyarrow as pa

from catalog.config.source_files import SourceFiles
from catalog.errors import DataError
from catalog.formats.columns import is_bytes
from catalog.formats.tables.roles import CLIPS, Given, Kind, candidates, kind_of, match

_IMAGE_NAMES = ("image", "img", "jpg", "jpeg", "png", "webp")
_IMG2DATASET = {"key", "status", "error_message"}


@dataclass(frozen=True)
class Layout:
    kind: Kind
    columns: dict[str, str]  #: Each field's column.
    class_names: list[str] | None
    is_download: bool  #: Whether img2dataset wrote it, which leaves a row for each failure too.


def layout_of(schema: pa.Schema, source: SourceFiles, kind: Kind | None = None) -> Layout:
    names, labels = schema.names, _class_labels(schema)
    is_download = set(names) >= _IMG2DATASET
    given: Given = source.columns
    if source.features:
        kind = CLIPS
    else:
        given = _implied("image", [c.name for c in schema if _holds_images(c)], given)
        # Without an image, a lone id would be taken for its path.
        if is_download and "image" in given:
            given = _implied("image_id", ["key"], given)
        if not any(candidates(f, names, given) for f in ("caption", "question", "class_name")):
            given = _implied("class_id", [*labels], given)
    kind = kind or kind_of(names, given)
    columns = {field: names[place] for field, place in match(names, given, kind).items()}
    return Layout(kind, columns, labels.get(columns.get("class_id", "")), is_download)


def is_image_struct(kind: pa.DataType) -> bool:
    """Hugging Face's type for a file: its content, its path or both."""
    return pa.types.is_struct(kind) and {field.name for field in kind} == {"bytes", "path"}


def holds_bytes(kind: pa.DataType) -> bool:
    return is_bytes(kind.value_type if pa.types.is_dictionary(kind) else kind)


def _holds_images(column: pa.Field) -> bool:
    is_named = column.name.strip().lower() in _IMAGE_NAMES
    return is_image_struct(column.type) or (is_named and holds_bytes(column.type))


def _implied(field: str, columns: list[str], given: Given) -> Given:
    """`given`, with the column that the file's types suggest unless the entry names its own."""
    columns = [column for column in columns if column not in given.values()]
    if field in given or not columns:
        return given
    if len(columns) > 1:
        raise DataError(
            f"each of the columns {columns} could be the {field}. "
            f"Choose one, as in `columns: {{{field}: NAME}}`."
        )
    return {**given, field: columns[0]}


def _class_labels(schema: pa.Schema) -> dict[str, list[str]]:
    """The class names of each of Hugging Face's ClassLabel columns."""
    try:
        notes = msgspec.json.decode((schema.metadata or {}).get(b"huggingface", b"{}"))
        return {
            column: [*map(str, msgspec.convert(feature["names"], list[str | int]))]
            for column, feature in notes.get("info", {}).get("features", {}).items()
            if column in schema.names
            and isinstance(feature, dict)
            and feature.get("_type") == "ClassLabel"
        }
    except (msgspec.DecodeError, UnicodeError, RecursionError, AttributeError, KeyError):
        raise DataError("its Hugging Face metadata is damaged. Write the file again.") from None
