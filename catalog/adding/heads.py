"""Reads the first rows of a table, and tells the keys that its layout needs."""

from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

from catalog.adding.columns import is_url
from catalog.errors import ConfigError, DataError
from catalog.formats.flickr import TOKEN_LINE
from catalog.formats.parquet.reading import checked_batches, open_parquet
from catalog.formats.tables.delimited import Delimited
from catalog.formats.tables.json_items import JsonItems
from catalog.formats.tables.separator import given_or_sniffed
from catalog.formats.tables.text import open_text, text_lines
from catalog.storage.image_tree import is_image_name

_ROWS = 50


@dataclass(frozen=True)
class Head:
    rows: list[dict[str, Any]] = field(default_factory=list)
    keys: dict[str, Any] = field(default_factory=dict)  #: For the source.


def read_head(format_name: str, path: Path, encoding: str | None, marks: dict[str, str]) -> Head:
    """`marks` are a CSV file's `separator` and `quote`, where the user gives them."""
    if format_name == "csv":
        return _csv(given_or_sniffed(path, encoding, marks))
    if marks:
        raise ConfigError("--separator and --quote go with a CSV file only.")
    return _READERS[format_name](path, encoding) if format_name in _READERS else Head()


def _csv(file: Delimited) -> Head:
    rows = [row for _, row in islice(file.rows(), _ROWS)]
    is_data = [any(is_image_name(cell) or is_url(cell) for cell in row) for row in rows]
    if not any(is_data):
        return Head()
    start = is_data.index(True)
    if start and len(rows[start - 1]) == 1 < len(rows[start]):
        raise DataError(
            f"{file.path} has a title, {rows[start - 1][0]!r:.60}, but no header. "
            "Remove the title, or put a header below it."
        )
    names = rows[start - 1] if start else [f"column{n}" for n in range(len(rows[0]))]
    table = [dict(zip(names, row, strict=False)) for row in rows[start:]]
    return Head(table, {} if start else {"header": False})


def _json(path: Path, encoding: str | None) -> Head:
    with open_text(path, encoding) as file:
        rows = _mappings([*islice(JsonItems(file, path).rows(), _ROWS)])
    if rows and "direct_answers" in rows[0]:
        return Head(keys={"format": "vqa"})
    if len(rows) != 1 or any(map(is_image_name, rows[0].values())):
        return Head(rows)
    lists = {key: items for key, value in rows[0].items() if (items := _mappings(value))}
    match lists:
        case {"images": [{"sentences": _, "filename": name} as image, *_]}:
            sample = Path(str(image.get("filepath", "")), str(name))
            return Head([{"image": str(sample)}], {"format": "karpathy"})
        case {"images": [{"file_name": name}, *_], "annotations": _}:
            return Head([{"image": name}], {"format": "coco"})
        case {"questions": [{"question_id": _, "image_id": int()}, *_]}:
            return Head(keys={"format": "vqa"})
    if not lists:
        return Head(rows)
    key = max(lists, key=lambda key: len(lists[key]))
    return Head(lists[key][:_ROWS], {"options": {"key": key}})


def _mappings(value: Any) -> list[dict[str, Any]]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def _parquet(path: Path, encoding: str | None) -> Head:
    with open_parquet(path) as file:
        batch = next(checked_batches(file, _ROWS), None)
        return Head([] if batch is None else batch.to_pylist())


def _flickr(path: Path, encoding: str | None) -> Head:
    lines = (TOKEN_LINE.match(line.strip()) for line in islice(text_lines(path, encoding), _ROWS))
    return Head([{"image": parts[1]} for parts in lines if parts])


_READERS: dict[str, Callable[[Path, str | None], Head]] = {
    "json": _json,
    "parquet": _parquet,
    "flickr": _flickr,
}
