"""The `csv` format: delimited text, in which every cell is text until its field says otherwise.

DuckDB finds the separator, and Python's strict parser reads the rows. Left to read them too,
DuckDB would take rows above a faulty one for a title and skip them without a word.
"""

import csv
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import dropwhile, islice
from pathlib import Path
from typing import Any

import pyarrow as pa

from catalog.config.source_files import SourceFiles
from catalog.errors import ConfigError, DataError
from catalog.formats.format import Format
from catalog.formats.tables.cells import ROWS, Cells
from catalog.formats.tables.indexing import index_rows
from catalog.formats.tables.roles import CLIPS, Kind, MissingColumnError, kind_of, match
from catalog.formats.tables.separator import sniff_separator
from catalog.formats.tables.text import open_text

_MOST_TITLE_ROWS = 10


@dataclass(frozen=True)
class _Header:
    names: list[str]
    line: int  #: 0 if the file has none.
    kind: Kind
    places: dict[str, int]


def read_csv(source: SourceFiles) -> Iterator[pa.RecordBatch]:
    return index_rows(_all_cells(source), source)


def _all_cells(source: SourceFiles) -> Iterator[Cells]:
    kind = CLIPS if source.features else None
    for path in source.files:
        dialect = _dialect(path, source)
        if header := _find_header(path, source, dialect, kind):
            kind = header.kind
            # Only "a, b" in the header shows that such spaces are not part of the values.
            is_spaced = all(name.startswith(" ") for name in header.names[1:])
            rows = _rows(path, source.encoding, dialect | {"skipinitialspace": is_spaced})
            yield from _cells(path, rows, header)


def first_rows(path: Path, source: SourceFiles, count: int) -> list[list[str]]:
    """As the file has them, with any title and header."""
    return [row for _, row in islice(_rows(path, source.encoding, _dialect(path, source)), count)]


def _dialect(path: Path, source: SourceFiles) -> dict[str, Any]:
    quote, separator = source.options.get("quote", '"'), source.options.get("separator")
    if len(quote) > 1 or (separator is not None and (len(separator) != 1 or separator == quote)):
        raise ConfigError('`separator` and `quote` are one character each. Write a tab as "\\t".')
    quoting = {"quotechar": quote} if quote else {"quoting": csv.QUOTE_NONE}
    return {"delimiter": separator or sniff_separator(path, source.encoding, quote), **quoting}


def _rows(path: Path, encoding: str | None, dialect: Any) -> Iterator[tuple[int, list[str]]]:
    """Each row that is not blank, with the line on which it starts."""
    with open_text(path, encoding) as file:
        reader, line = csv.reader(file, strict=True, **dialect), 1
        try:
            for row in reader:
                if row and (row[0].strip() or "".join(row).strip()):
                    yield line, row
                line = reader.line_num + 1
        except csv.Error as error:
            raise DataError(
                f"{path}, line {line}: its quotes do not pair up ({error}). Double each quote "
                'within a quoted cell. If quotes are plain text here, set `options: {quote: ""}`.'
            ) from None


def _find_header(
    path: Path, source: SourceFiles, dialect: Any, kind: Kind | None
) -> _Header | None:
    """The first row that names the columns needed. Those above it are a title."""
    refusals = []
    most = _MOST_TITLE_ROWS + 1 if source.header else 1
    for line, row in islice(_rows(path, source.encoding, dialect), most):
        names = row if source.header else [f"column{n}" for n in range(len(row))]
        while not names[-1].strip():
            names.pop()
        own = kind or kind_of(names, source.columns)
        try:
            places = match(names, source.columns, own)
        except MissingColumnError as error:
            refusals.append((len(names) == 1, line, str(error)))
        except DataError as error:
            raise DataError(f"{path}, line {line}: {error}") from None
        else:
            return _Header(names, line if source.header else 0, own, places)
    if not refusals:
        return None
    _, line, problem = min(refusals)
    hint = " If the file has no header, add `header: false`." if source.header else ""
    if "\\x00" in problem:
        hint = " It looks like UTF-16: name its `encoding`, such as utf-16-le."
    raise DataError(f"{path}, line {line}: {problem}{hint}")


def _cells(path: Path, rows: Iterator[tuple[int, list[str]]], header: _Header) -> Iterator[Cells]:
    width, first = len(header.names), header.names[0]
    rows = dropwhile(lambda row: row[0] <= header.line, rows)
    while True:
        # One flat list: thousands of kept rows would have the garbage collector running constantly.
        lines: list[int] = []
        cells: list[str] = []
        for line, row in islice(rows, ROWS):
            if len(row) != width or row[0] == first:
                _check(row, header, f"{path}, line {line}")
                del row[width:]
            lines.append(line)
            cells += row
        if not lines:
            return
        columns = {field: cells[place::width] for field, place in header.places.items()}
        yield Cells(path, "line", lines, header.kind, {**columns})


def _check(row: list[str], header: _Header, where: str) -> None:
    width = len(header.names)
    if len(row) < width or "".join(row[width:]).strip():
        raise DataError(
            f"{where}: {row!r:.120} has {len(row)} cell(s), not {width}. "
            "Give it one for each column, and quote text that holds the separator."
        )
    if [cell.strip() for cell in row[:width]] == [name.strip() for name in header.names]:
        raise DataError(f"{where} repeats the header. Remove it, or list the parts under `files`.")


CSV = Format(
    read=read_csv,
    version=2,
    needs=("files",),
    takes=("images", "features", "classes", "header", "encoding"),
    options={"separator": str, "quote": str},
    names_fields=True,
)
