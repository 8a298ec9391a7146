"""The `flickr` format: token files, whose lines are `name.jpg#0`, a tab and a caption."""

import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import pyarrow as pa

from catalog.core.errors import ConfigError, DataError
from catalog.formats.base import Reader, SourceFiles
from catalog.formats.columns import CAPTIONS
from catalog.formats.tables.cells import ROWS, Cells
from catalog.formats.tables.indexing import index_rows
from catalog.formats.tables.text import text_lines

#: Captures the image's name and the caption.
TOKEN_LINE = re.compile(r"([^\t\n]+?\.\w+)#[0-9]+(?: *+\t| )([^\t\n]*+)\s*+")


def read_flickr(source: SourceFiles) -> Iterator[pa.RecordBatch]:
    if source.columns:
        raise ConfigError("the format flickr takes no `columns`. Remove it.")
    parts = (cells for path in source.files for cells in _cells(path, source.encoding))
    return index_rows(parts, source)


def _cells(path: Path, encoding: str | None) -> Iterator[Cells]:
    numbered = enumerate(text_lines(path, encoding), 1)
    rows = (_row(path, number, line.rstrip("\n")) for number, line in numbered if line.strip())
    while chunk := [*islice(rows, ROWS)]:
        lines, names, captions = zip(*chunk, strict=True)
        yield Cells(path, "line", lines, CAPTIONS, {"image": names, "caption": captions})


def _row(path: Path, number: int, line: str) -> tuple[int, str, str]:
    parts = TOKEN_LINE.fullmatch(line)
    if not parts:
        raise DataError(
            f"{path}, line {number}: {line!r:.80} is not a name such as a.jpg#0, a tab and a "
            "caption. Correct it, or check the source's `format` and `encoding`."
        )
    return number, parts[1], parts[2].strip()


FLICKR = Reader(read_flickr, names_fields=True)
