"""Splits delimited text into rows."""

import csv
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from catalog.errors import DataError
from catalog.formats.tables.text import text_lines
from catalog.storage.image_tree import is_image_name

SEPARATORS = (",", ";", "\t", "|")


@dataclass(frozen=True)
class Delimited:
    path: Path
    encoding: str | None
    separator: str
    quote: str  #: Empty if quotes are plain text.

    def rows(self, *, skip_spaces: bool = False) -> Iterator[tuple[int, list[str]]]:
        """Each row that is not blank, with the line on which it starts."""
        quoting: Any = {"quotechar": self.quote} if self.quote else {"quoting": csv.QUOTE_NONE}
        reader = csv.reader(
            text_lines(self.path, self.encoding),
            delimiter=self.separator,
            skipinitialspace=skip_spaces,
            strict=True,
            **quoting,
        )
        line = 1
        try:
            for row in reader:
                if reader.line_num > line:
                    self._refuse_swallowed_rows(row, line)
                if row and (row[0].strip() or "".join(row).strip()):
                    yield line, row
                line = reader.line_num + 1
        except csv.Error as error:
            raise DataError(
                f"{self.path}, line {line}: its quotes do not pair up, or a cell is longer than "
                f"csv.field_size_limit() allows ({error}). Double each quote within a quoted cell. "
                'If quotes are plain text here, set `options: {quote: ""}`.'
            ) from None

    def _refuse_swallowed_rows(self, row: list[str], line: int) -> None:
        """Two stray quotes pair up, and make one valid cell of all the rows between them."""
        lines = [part.split(self.separator) for part in self.separator.join(row).splitlines()]
        if (
            sum(len(cells) >= len(row) > 1 and any(map(is_image_name, cells)) for cells in lines)
            > 1
        ):
            raise DataError(
                f"{self.path}, line {line}: a quote opens a cell that runs on over the rows of "
                'other images. If quotes are plain text here, set `options: {quote: ""}`; '
                "if it is one cell, remove its line breaks."
            )
