"""Has DuckDB tell what separates the columns of a text file, where no known header shows it."""

import glob
import tempfile
from contextlib import suppress
from itertools import dropwhile, islice
from pathlib import Path

from catalog.errors import DataError
from catalog.extras import import_extra
from catalog.formats.tables.delimited import SEPARATORS, Delimited
from catalog.formats.tables.text import text_lines

_SAMPLED = 2000  # Lines, or rows.
_SNIFF = """
    SELECT Delimiter FROM sniff_csv(
        $path, quote = $quote, escape = $quote, comment = '', all_varchar = true, skip = 0,
        ignore_errors = $lenient, strict_mode = NOT $lenient
    )
"""


def sniffed(path: Path, encoding: str | None, quote: str = '"') -> Delimited:
    return Delimited(path, encoding, _ask_duckdb(path, encoding, quote), quote)


def require_unrivalled(file: Delimited) -> None:
    """Without a header, nothing else would show that a caption's comma was taken for it."""
    others = (Delimited(file.path, file.encoding, mark, file.quote) for mark in SEPARATORS)
    marks = [file.separator, file.quote]
    if rivals := [one.separator for one in others if one.separator not in marks and _is_even(one)]:
        raise DataError(
            f"each of {[file.separator, *rivals]} could separate the columns of {file.path}. "
            'Name the separator, as in `options: {separator: ";"}`.'
        )


def _is_even(file: Delimited) -> bool:
    with suppress(DataError):
        widths = {len(row) for _, row in islice(file.rows(), _SAMPLED)}
        return len(widths) == 1 and widths != {1}
    return False


def _ask_duckdb(path: Path, encoding: str | None, quote: str) -> str:
    duckdb = import_extra("duckdb", extra="csv", purpose=f"Finding the separator of {path}")
    # A title without any separator would have DuckDB see a table of one column.
    lines = dropwhile(set(SEPARATORS).isdisjoint, islice(text_lines(path, encoding), _SAMPLED))
    head = "".join(line for line in lines if line.strip())
    # DuckDB gets a sample in UTF-8, since it downloads an extension for other encodings.
    with tempfile.TemporaryDirectory() as folder, duckdb.connect() as database:
        sample = Path(folder, "sample.csv")
        sample.write_text(head, encoding="utf-8", errors="replace")
        # Faulty rows are for the reader to report, with their lines. A quote left open, perhaps
        # only by the sample's end, makes every separator look wrong.
        for lenient, mark in ((False, quote), (False, ""), (True, quote), (True, "")):
            values = {"path": glob.escape(str(sample)), "quote": mark, "lenient": lenient}
            with suppress(duckdb.Error):
                [separator] = database.execute(_SNIFF, values).fetchone()
                if separator in SEPARATORS and separator != quote and separator in head:
                    return str(separator)
    return "," if quote != "," else ";"
