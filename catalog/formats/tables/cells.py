"""Some consecutive rows of a file, and their conversion into typed columns."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa

from catalog.config.class_lists import Classes
from catalog.errors import DataError, suggest
from catalog.formats.tables.roles import LABELLED, Kind
from catalog.formats.tables.values import FIELDS, ID, Field

ROWS = 16_384  #: In one chunk of the index.


@dataclass(frozen=True)
class Cells:
    path: Path
    unit: str  #: What `numbers` count, such as lines.
    numbers: Sequence[int]
    kind: Kind
    columns: dict[str, Sequence[Any]]  #: By field, as the file has them.

    def typed(self, classes: Classes | None) -> dict[str, pa.Array]:
        typed = {name: self._convert(name, FIELDS.get(name, ID)) for name in self.columns}
        if self.kind is LABELLED:
            typed |= self._classes(typed, classes)
        return typed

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
        values = self.columns.get(name) or [None] * len(self.numbers)
        if field.convert_texts:
            with suppress(pa.ArrowException, UnicodeError):  # Not all of them are texts.
                texts = pa.array(values, pa.string())
                if not texts.null_count and (column := field.convert_texts(texts)) is not None:
                    return column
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
        if name in self.kind.optional and not name.startswith("class_"):
            problem += f" To ignore the column, set `columns: {{{name}: null}}`."
        return DataError(f"{self.path}, {self.unit} {number}: {problem}")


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
