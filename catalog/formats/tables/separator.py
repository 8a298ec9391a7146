"""Has DuckDB tell what separates the columns of a text file."""

import glob
import tempfile
from itertools import dropwhile, islice
from pathlib import Path

from catalog.errors import DataError
from catalog.extras import import_extra
from catalog.formats.tables.text import open_text

_SAMPLED_LINES = 2000
_SEPARATORS = frozenset(",;\t|")
# Faulty rows must not sway the choice: the reader reports them, with their lines.
_SNIFF = """
    SELECT Delimiter FROM sniff_csv(
        $path, quote = $quote, escape = $quote, comment = '', all_varchar = true,
        ignore_errors = true, strict_mode = false
    )
"""


def sniff_separator(path: Path, encoding: str | None, quote: str) -> str:
    duckdb = import_extra("duckdb", extra="csv", purpose="The format csv")
    with open_text(path, encoding) as file:
        # A title without any separator would have DuckDB see a table of one column.
        lines = dropwhile(_SEPARATORS.isdisjoint, islice(file, _SAMPLED_LINES))
        head = "".join(line for line in lines if line.strip())
    if not head:
        return ","
    # DuckDB gets a sample in UTF-8, since it downloads an extension for other encodings.
    with tempfile.TemporaryDirectory() as folder, duckdb.connect() as database:
        sample = Path(folder, "sample.csv")
        sample.write_text(head, encoding="utf-8")
        try:
            # A quote left open, perhaps only by the sample's end, makes every separator look wrong.
            for mark in (quote, ""):
                values = {"path": glob.escape(str(sample)), "quote": mark}
                [separator] = database.execute(_SNIFF, values).fetchone()
                if separator in head:
                    break
            return separator
        except duckdb.Error:
            raise DataError(
                f"cannot tell what separates the columns of {path}. Check the source's "
                '`encoding`, or name the separator, as in `options: {separator: ";"}`.'
            ) from None
