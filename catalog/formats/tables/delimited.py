"""Splits delimited text into rows, and tells its separator where no header does."""

import csv
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from catalog.errors import DataError
from catalog.formats.tables.text import text_lines
from catalog.storage.image_tree import is_image_name

SEPARATORS = (",", ";", "\t", "|")
_SAMPLED_ROWS = 500


@dataclass(frozen=True)
class Delimited:
    path: Path
    encoding: str | None
    separator: str
    quote: str  #: Empty if quotes are plain text.

    def rows(
        self, *, skip_spaces: bool = False, strict: bool = True
    ) -> Iterator[tuple[int, list[str]]]:
        """Each row that is not blank, with the line on which it starts."""
        quoting: Any = {"quotechar": self.quote} if self.quote else {"quoting": csv.QUOTE_NONE}
        reader = csv.reader(
            text_lines(self.path, self.encoding),
            delimiter=self.separator,
            skipinitialspace=skip_spaces,
            strict=strict,
            **quoting,
        )
        line = 1
        try:
            for row in reader:
                if row and (row[0].strip() or "".join(row).strip()):
                    yield line, row
                line = reader.line_num + 1
        except csv.Error as error:
            raise DataError(
                f"{self.path}, line {line}: its quotes do not pair up, or a cell is longer than "
                f"csv.field_size_limit() allows ({error}). Double each quote within a quoted cell. "
                'If quotes are plain text here, set `options: {quote: ""}`.'
            ) from None


def sniffed(path: Path, encoding: str | None, quote: str = '"') -> Delimited:
    """With the separator that gives the most rows one width.

    DuckDB's sniffer is no help here: it often prefers punctuation within the captions.
    """
    files = [Delimited(path, encoding, mark, quote) for mark in SEPARATORS if mark != quote]
    scores = [*map(_score, files)]
    best = [file for file, score in zip(files, scores, strict=True) if score == max(scores)]
    if len(best) > 1 and max(scores)[0]:
        raise DataError(
            f"each of {[file.separator for file in best]} could separate the columns of {path}. "
            'Name the right one, as in `options: {separator: ";"}`, or give the file a header.'
        )
    return best[0]


def _score(file: Delimited) -> tuple[int, int]:
    widths: Counter[int] = Counter()
    images = 0
    with suppress(DataError):  # Faults are for the reader to report, with the right separator.
        for _, row in islice(file.rows(strict=False), _SAMPLED_ROWS):
            widths[len(row)] += len(row) > 1
            images += len(row) > 1 and any(map(is_image_name, row))
    return max(widths.values(), default=0), images
