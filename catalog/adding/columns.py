"""Tells from their values which columns hold images, captions and classes."""

import re
from collections.abc import Callable
from typing import Any

from catalog.errors import ConfigError
from catalog.formats.tables.roles import Given, candidates
from catalog.storage.image_tree import is_image_name

_CLASS_COLUMN = re.compile(r"(.*[ _-])?(label|class|category|target)([ _-].*)?")
_Columns = dict[str, list[Any]]


def is_url(value: Any) -> bool:
    return isinstance(value, str) and re.match(r"\s*\w+://", value) is not None


def guess_columns(rows: list[dict[str, Any]], given: Given) -> dict[str, str | None]:
    """`given`, with what a reader could not tell from the columns' names."""
    columns: _Columns = {}
    for row in rows:
        for name, value in row.items():
            if name.strip() and value not in (None, "", []):
                columns.setdefault(name, []).append(value)
    guessed = dict(given)

    def is_settled(*fields: str) -> bool:
        return any(f in guessed or candidates(f, [*columns], guessed) for f in fields)

    def guess(field: str, fits: Callable[[str, list[Any]], bool]) -> None:
        found = [
            n for n, values in columns.items() if n not in guessed.values() and fits(n, values)
        ]
        if len(found) > 1:
            raise ConfigError(
                f"each of the columns {found} could be the {field}. "
                f"Choose one, as in --column {field}=NAME."
            )
        if found:
            guessed[field] = found[0]

    usual = [[*columns.values()][n] for n in candidates("image", [*columns], {})]
    is_embedded = any(_is_content(values[0]) for values in columns.values())
    if "image" not in given and not is_embedded and all(is_url(values[0]) for values in usual):
        guess("image", lambda _, values: 2 * sum(map(is_image_name, values)) > len(values))
        urls = [name for name, values in columns.items() if is_url(values[0])]
        if urls and not is_settled("image", "image_id", "video_id"):
            guessed["image"] = urls[0]  # The reader then says how to download them.
    contents = ("caption", "question", "class_id", "class_name")
    if not is_settled(*contents):
        guess("caption", lambda name, values: not _is_class(name) and _are_sentences(values))
    if not is_settled(*contents):
        guess("class_id", lambda name, values: _is_class(name) and _are_numbers(values))
    if not is_settled(*contents):
        guess("class_name", lambda name, _: _is_class(name))
    return guessed


def _is_content(value: Any) -> bool:
    return isinstance(value, bytes) or (isinstance(value, dict) and "bytes" in value)


def _is_class(name: str) -> bool:
    return _CLASS_COLUMN.fullmatch(name.strip().lower()) is not None


def _are_numbers(values: list[Any]) -> bool:
    return all(str(value).strip().lstrip("-").isdecimal() for value in values)


def _are_sentences(values: list[Any]) -> bool:
    texts = [text for value in values for text in (value if isinstance(value, list) else [value])]
    if not all(isinstance(text, str) for text in texts) or all(map(is_image_name, texts)):
        return False
    words = sum(any(map(str.isalpha, word)) for text in texts for word in text.split())
    return words >= 2 * len(texts)
