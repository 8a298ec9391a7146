"""The `csv` format: delimited text, in which every cell is text until its field says otherwise."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import dropwhile, islice
from pathlib import Path

import pyarrow as pa

from catalog.config.source_files import SourceFiles
from catalog.errors import DataError
from catalog.formats.format import Format
from catalog.formats.tables.cells import ROWS, Cells
from catalog.formats.tables.delimited import SEPARATORS, Delimited
from catalog.formats.tables.indexing import index_rows
from catalog.formats.tables.roles import CLIPS, Kind, MissingColumnError, kind_of, match
from catalog.formats.tables.separator import given_marks, given_or_sniffed, require_unrivalled
from catalog.storage.image_tree import is_image_name

_MOST_TITLE_ROWS = 10
_TOTAL = re.compile(r"(grand |sub)?(totals?|sum)\W*", re.IGNORECASE)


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
        file = _delimited(path, source, kind)
        if header := _find_header(file, source, kind):
            kind = header.kind
            yield from _cells(file, header)


def _delimited(path: Path, source: SourceFiles, kind: Kind | None) -> Delimited:
    separator, quote = given_marks(source.options)
    if source.header and not separator:
        # A header that names the columns proves its separator, where rows only suggest one.
        headed: dict[int, Delimited] = {}
        for file in (Delimited(path, source.encoding, s, quote) for s in SEPARATORS if s != quote):
            with suppress(DataError):
                if header := _find_header(file, source, kind):
                    headed.setdefault(header.line, file)
        if headed:
            return headed[min(headed)]
    file = given_or_sniffed(path, source.encoding, source.options)
    if not (source.header or separator):
        require_unrivalled(file)
    return file


def _find_header(file: Delimited, source: SourceFiles, kind: Kind | None) -> _Header | None:
    """The first row that names the columns needed. Those above it are a title."""
    refusals = []
    most = _MOST_TITLE_ROWS + 1 if source.header else 1
    for line, row in islice(file.rows(), most):
        names = row if source.header else [f"column{n}" for n in range(len(row))]
        while not names[-1].strip():
            names.pop()
        own = kind or kind_of(names, source.columns)
        try:
            places = match(names, source.columns, own)
        except MissingColumnError as error:
            refusals.append((len(names) == 1, line, str(error)))
        except DataError as error:
            raise DataError(f"{file.path}, line {line}: {error}") from None
        else:
            return _Header(names, line if source.header else 0, own, places)
    if not refusals:
        return None
    _, line, problem = min(refusals)
    hint = " If the file has no header, add `header: false`."
    if not source.header:
        hint = " If this line is a title, remove it: only a header shows where the rows begin."
    if "\\x00" in problem:
        hint = " It looks like UTF-16: name its `encoding`, such as utf-16-le."
    raise DataError(f"{file.path}, line {line}: {problem}{hint}")


def _cells(file: Delimited, header: _Header) -> Iterator[Cells]:
    path, width, first = file.path, len(header.names), header.names[0]
    # Only "a, b" in the header shows that such spaces are not part of the values.
    is_spaced = width > 1 and all(name.startswith(" ") for name in header.names[1:])
    rows = dropwhile(lambda row: row[0] <= header.line, file.rows(skip_spaces=is_spaced))
    last_rows: list[str] = []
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
        if lines:
            last_rows = (last_rows + cells[-2 * width :])[-2 * width :]
        if len(lines) < ROWS and _is_footer(last_rows[width:], last_rows[:width]):
            raise DataError(
                f"{path}, line {line}: its last row, {row!r:.120}, looks like a spreadsheet's "
                "total or footnote, and not like a record. Remove it."
            )
        if not lines:
            return
        columns = {field: cells[place::width] for field, place in header.places.items()}
        yield Cells(path, "line", lines, header.kind, {**columns})


def _is_footer(row: list[str], above: list[str]) -> bool:
    """Whether it names no image, and is called a total or is a remark with at most numbers."""
    if not row or any(map(is_image_name, row)):
        return False
    if _TOTAL.fullmatch(next(cell.strip() for cell in row if cell.strip())):
        return True
    return any(map(is_image_name, above)) and not any(map(str.isalpha, "".join(row[1:])))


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
