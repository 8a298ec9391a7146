"""Cuts a file's rows into blocks of cells, and converts those into typed columns."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa

from catalog.core.errors import DataError, suggest
from catalog.formats.classes import Classes
from catalog.formats.columns import (
    LABELLED,
    Given,
    Kind,
    MissingColumnError,
    is_text,
    kind_of,
    match,
)
from catalog.formats.tables.values import FIELDS, ID, Field

ROWS = 16_384  #: In one chunk of the index.


@dataclasses.dataclass(frozen=True)
class Cells:
    path: Path
    unit: str  #: What `numbers` count, such as lines.
    numbers: Sequence[int]
    kind: Kind
    columns: dict[str, Sequence[Any] | pa.Array]  #: By field, as the file has them.
    #: Columns that go into the index as they are.
    ready: dict[str, pa.Array] = dataclasses.field(default_factory=dict)
    #: Equal for rows that show the same image, where no path tells.
    identities: list[str] | None = None

    def typed(self, classes: Classes | None) -> dict[str, pa.Array]:
        typed = {name: self._convert(name, FIELDS.get(name, ID)) for name in self.columns}
        if self.kind is LABELLED or "class_id" in typed:
            typed |= self._classes(typed, classes)
        return typed | self.ready

    def values(self, name: str) -> Sequence[Any]:
        values = self.columns.get(name, [None] * len(self.numbers))
        return values.to_pylist() if isinstance(values, pa.Array) else values

    def _classes(self, typed: dict[str, pa.Array], classes: Classes | None) -> dict[str, pa.Array]:
        if classes is None:
            if "class_id" in typed:
                return {}
            raise DataError(f"{self.path} names classes but gives no ids. List them in `classes`.")
        if "class_id" in typed:
            ids = self._convert("class_id", Field(pa.int64(), _below(len(classes.names))))
        else:
            ids = self._convert("class_name", Field(pa.int64(), _among(classes.ids())))
        return {"class_id": ids, "class_name": pa.array(classes.names, pa.string()).take(ids)}

    def _convert(self, name: str, field: Field) -> pa.Array:
        texts = _as_texts(self.columns.get(name, [None])) if field.convert_texts else None
        if field.convert_texts and texts and (column := field.convert_texts(texts)) is not None:
            return column
        values = self.values(name)
        try:
            return pa.array([*map(field.convert, values)], field.type)
        except (ValueError, OverflowError):
            # Only a failure pays for keeping track of the row.
            for number, value in zip(self.numbers, values, strict=True):
                if fault := _fault(field, value):
                    raise self._refusal(number, name, value, fault) from None
            raise

    def _refusal(self, number: int, name: str, value: Any, fault: str) -> DataError:
        problem = f"the {name} {value!r:.80} is not {fault}{'' if fault.endswith('?') else '.'}"
        key = None
        if name in self.kind.optional and not (self.kind is LABELLED and "class_" in name):
            problem += f" To ignore the column, set `columns: {{{name}: null}}`."
            key = "columns"
        return DataError(f"{self.path}, {self.unit} {number}: {problem}", key=key)


def _as_texts(values: Sequence[Any] | pa.Array) -> pa.Array | None:
    """None unless all of them are texts."""
    with suppress(pa.ArrowException, UnicodeError):
        texts = values if isinstance(values, pa.Array) else pa.array(values, pa.string())
        if is_text(texts.type) and not texts.null_count:
            return texts.cast(pa.string())
    return None


def _fault(field: Field, value: Any) -> str | None:
    try:
        pa.array([field.convert(value)], field.type)
    except UnicodeError:
        return "valid Unicode. Correct it"
    except (OverflowError, pa.ArrowInvalid):
        return "within 64 bits. Correct it"
    except ValueError as wanted:
        return str(wanted)
    return None


def _below(count: int) -> Callable[[Any], int]:
    def convert(value: Any) -> int:
        if 0 <= (number := FIELDS["class_id"].convert(value)) < count:
            return int(number)
        raise ValueError(f"from 0 to {count - 1}, as `classes` requires. Correct either")

    return convert


def _among(ids: dict[str, int]) -> Callable[[Any], int]:
    def convert(value: Any) -> int:
        if (label := str(value).strip()) in ids:
            return ids[label]
        raise ValueError(f"in `classes`. {suggest(label, ids)}".rstrip("."))

    return convert


def cells_of(
    files: Iterable[tuple[Path, Iterator[Any]]], given: Given, kind: Kind | None = None
) -> Iterator[Cells]:
    """Unless it is given, the first mapping decides the kind of all."""
    unseen, names = {field for field, name in given.items() if name}, None
    for path, items in files:
        count = 0
        while rows := [*islice(items, ROWS)]:
            numbers = range(count + 1, count + len(rows) + 1)
            count += len(rows)
            layouts: dict[tuple[str, ...], dict[str, str]] = {}
            keys = []
            for number, row in zip(numbers, rows, strict=True):
                if not isinstance(row, dict):
                    raise DataError(
                        f"{path}, item {number}: {row!r:.60} is not a mapping. "
                        'Write each row as in {"image": "a.jpg", "caption": "a cat"}.'
                    )
                if (names := tuple(row)) not in layouts:
                    kind = kind or kind_of(names, given)
                    layouts[names] = _keys(row, given, kind, f"{path}, item {number}")
                keys.append(layouts[names])
            fields = {field for layout in layouts.values() for field in layout}
            unseen -= fields
            assert kind is not None
            yield Cells(
                path, "item", numbers, kind, {f: _column(f, rows, keys) for f in sorted(fields)}
            )
    if unseen and names:
        raise DataError(
            f'no item of {path} has the key "{given[min(unseen)]}"; the last has {[*names]}. '
            "Correct `columns`.",
            key="columns",
        )


def _column(field: str, rows: list[dict[str, Any]], keys: list[dict[str, str]]) -> list[Any]:
    return [row[own[field]] if field in own else None for row, own in zip(rows, keys, strict=True)]


def _keys(row: dict[str, Any], given: Given, kind: Kind, where: str) -> dict[str, str]:
    names = [*row]
    try:
        return {field: names[n] for field, n in match(names, given, kind, strict=False).items()}
    except DataError as error:
        lists = [k for k, v in row.items() if isinstance(v, list) and v and isinstance(v[0], dict)]
        is_wrapper = lists and isinstance(error, MissingColumnError)
        hint = (
            f" If the rows lie under a key, set `options: {{key: {lists[-1]}}}`."
            if is_wrapper
            else ""
        )
        raise DataError(f"{where}: {error}{hint}", key=error.key) from None
