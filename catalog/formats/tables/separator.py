"""Has DuckDB tell what separates the columns of a text file, where no known header shows it."""

import glob
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from itertools import dropwhile, islice
from pathlib import Path
from typing import Any

from catalog.errors import ConfigError, DataError
from catalog.extras import import_extra
from catalog.formats.tables.delimited import SEPARATORS, Delimited
from catalog.formats.tables.text import text_lines
from catalog.storage.image_tree import SUFFIXES

_SAMPLED = 2000  # Lines, or rows.
_SNIFF = """
    SELECT Delimiter FROM sniff_csv(
        $path, quote = $quote, escape = $quote, comment = '', all_varchar = true, skip = 0,
        ignore_errors = $lenient, strict_mode = NOT $lenient
    )
"""


def given_marks(options: Mapping[str, Any]) -> tuple[str | None, str]:
    """The separator, if a source's options name one, and the quote."""
    quote, separator = options.get("quote", '"'), options.get("separator")
    if len(quote) > 1 or (separator is not None and (len(separator) != 1 or separator == quote)):
        raise ConfigError('`separator` and `quote` are one character each. Write a tab as "\\t".')
    if quote == " " or {"\n", "\r"} & {quote, separator}:
        raise ConfigError("a line break cannot be `separator` or `quote`, nor a space `quote`.")
    return separator, quote


def given_or_sniffed(path: Path, encoding: str | None, options: Mapping[str, Any]) -> Delimited:
    separator, quote = given_marks(options)
    return Delimited(path, encoding, separator or _ask_duckdb(path, encoding, quote), quote)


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


def _below_titles(lines: list[str]) -> str:
    """A title's punctuation would sway DuckDB, so it starts one line above the first image."""
    first = next((n for n, line in enumerate(lines) if any(s in line.lower() for s in SUFFIXES)), 0)
    return "".join(dropwhile(set(SEPARATORS).isdisjoint, lines[max(first - 1, 0) :]))


def _ask_duckdb(path: Path, encoding: str | None, quote: str) -> str:
    duckdb = import_extra("duckdb", extra="csv", purpose=f"Finding the separator of {path}")
    head = _below_titles([*filter(str.strip, islice(text_lines(path, encoding), _SAMPLED))])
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
