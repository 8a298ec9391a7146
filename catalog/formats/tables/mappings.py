"""Cuts a stream of JSON mappings into cells. Each mapping may have other keys."""

from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from catalog.errors import DataError
from catalog.formats.tables.cells import ROWS, Cells
from catalog.formats.tables.roles import Given, Kind, MissingColumnError, kind_of, match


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
            "Correct `columns`."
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
        raise DataError(f"{where}: {error}{hint}") from None
