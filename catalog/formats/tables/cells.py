"""Some consecutive rows of a file, and their conversion into typed columns."""

import dataclasses
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import pyarrow as pa

from catalog.config.class_lists import Classes
from catalog.errors import DataError, suggest
from catalog.formats.columns import is_text
from catalog.formats.tables.roles import LABELLED, Kind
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
        if name in self.kind.optional and not (self.kind is LABELLED and "class_" in name):
            problem += f" To ignore the column, set `columns: {{{name}: null}}`."
        return DataError(f"{self.path}, {self.unit} {number}: {problem}")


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
