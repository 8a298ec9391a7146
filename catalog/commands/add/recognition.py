"""Guesses a source's format, files and columns from a path and its first rows."""

import glob
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

from catalog.config.formats import FORMAT_SPECS
from catalog.core.errors import ConfigError, DataError, MissingDataError, abridge, suggest
from catalog.formats.columns import Given, candidates
from catalog.formats.csv import given_or_sniffed
from catalog.formats.flickr import TOKEN_LINE
from catalog.formats.folder import metadata_tables
from catalog.formats.parquet import checked_batches, open_parquet
from catalog.formats.tables.json_items import JsonItems
from catalog.formats.tables.text import open_text, text_lines
from catalog.storage.image_tree import is_image_name, survey_tree
from catalog.storage.paths import expand_braces

_ROWS = 50  # How many rows of a table the guesses are based on.
_CLASS_COLUMN = re.compile(r"(.*[ _-])?(label|class|category|target)([ _-].*)?")
_SPLIT = re.compile(r"(?<![a-z])(train|val|valid|validation|dev|test)(?![a-z])")


def recognise(path: Path, split: str | None, encoding: str | None) -> tuple[dict[str, Any], Path]:
    """Return the guessed `source` keys (`format`, and `files` or `images`) and the first file."""
    if path.is_dir():
        return _of_folder(path, split)
    first = path if path.exists() else _first_match(path)
    return {"format": _format_of(first, encoding), "files": [str(path)]}, first


def _first_match(pattern: Path) -> Path:
    try:
        first = expand_braces(str(pattern))[0]
    except ConfigError:
        first = str(pattern)
    matches = sorted(glob.glob(first, recursive=True))  # noqa: PTH207
    if not matches:
        raise MissingDataError(f"cannot find {pattern}. Correct the path.")
    return Path(matches[0])


def _format_of(file: Path, encoding: str | None) -> str:
    for name, spec in FORMAT_SPECS.items():
        if file.name.lower().endswith(spec.suffixes):
            return name
    if file.suffix.lower() in (".xlsx", ".xls", ".ods"):
        raise DataError(f"{file} is a spreadsheet. Save it as CSV.")
    with open_text(file, encoding) as text:
        head = text.read(1 << 16).lstrip()
    if TOKEN_LINE.match(head):
        return "flickr"
    return "json" if head.startswith(("[", "{")) else "csv"


def _of_folder(folder: Path, split: str | None) -> tuple[dict[str, Any], Path]:
    if split and (folder / split).is_dir():
        return _of_folder(folder / split, None)
    tree = survey_tree(folder)
    splits = [name for name in tree[""].folders if _SPLIT.fullmatch(name.lower())]
    if len(splits) > 1:
        raise _several_splits(folder, splits)
    if metadata_tables(folder):
        return {"format": "folder", "images": str(folder)}, folder
    has_images = any(subfolder.count for subfolder in tree.values())
    # Prefer shards that embed images, then loose image files, then a table of image paths.
    sharded = {name: spec for name, spec in FORMAT_SPECS.items() if not spec.paths_only}
    for name, spec in sharded.items():
        # Skip the Parquet files beside img2dataset's image folders: they hold URLs, not images.
        if spec.is_table and has_images and any(folder.glob("*_stats.json")):
            continue
        for suffix in spec.suffixes:
            files = sorted(folder.glob(f"[!.]*{suffix}"))
            if files:
                pattern, files = _one_split(folder, files, suffix, split)
                pattern = f"{glob.escape(str(folder))}/{pattern}"
                return {"format": name, "files": [pattern]}, files[0]
    suffixes = [end for spec in FORMAT_SPECS.values() if spec.paths_only for end in spec.suffixes]
    tables = sorted(path for suffix in suffixes for path in folder.glob(f"*{suffix}"))
    if len(tables) == 1 and not has_images:
        return {"format": _format_of(tables[0], None), "files": [str(tables[0])]}, tables[0]
    if not has_images:
        listed = f", only {abridge([table.name for table in tables])}" if tables else ""
        raise DataError(f"{folder} holds neither images nor shards{listed}. Name the file itself.")
    return {"format": "folder", "images": str(folder)}, folder


def _one_split(
    folder: Path, files: list[Path], suffix: str, split: str | None
) -> tuple[str, list[Path]]:
    """Return a glob pattern for the shards of `split`, and the `files` that are in that split.

    Training and test shards often share a folder, and must not end up in one entry.
    """
    matches = {file: _SPLIT.search(file.name) for file in files}
    splits = {file: match[1] for file, match in matches.items() if match}
    names = sorted(set(splits.values()))
    if split is None:
        if len(names) > 1:
            raise _several_splits(folder, names)
        return f"*{suffix}", files
    if split not in names:
        raise ConfigError(f'no file in {folder} is named for "{split}". {suggest(split, names)}')
    chosen = [file for file in splits if splits[file] == split]
    start = chosen[0].name[: chosen[0].name.index(split) + len(split) + 1].rstrip(".")
    return f"{glob.escape(start)}*{suffix}", chosen


def _several_splits(folder: Path, names: list[str]) -> ConfigError:
    return ConfigError(f"{folder} holds the splits {abridge(names, 9)}. Choose one with --split.")


@dataclass(frozen=True)
class Head:
    """A file's first rows, and the `source` settings inferred from them."""

    rows: list[dict[str, Any]] = field(default_factory=list)
    keys: dict[str, Any] = field(default_factory=dict)  #: Keys to set in `source`.


def read_head(
    format_name: str, path: Path, encoding: str | None, csv_options: dict[str, str]
) -> Head:
    """Read a file's first rows. `csv_options` are the `separator` and `quote` that were given."""
    if not csv_options.keys() <= set(FORMAT_SPECS[format_name].options or ()):
        raise ConfigError("--separator and --quote go with a CSV file only.")
    return (
        _HEAD_READERS[format_name](path, encoding, csv_options)
        if format_name in _HEAD_READERS
        else Head()
    )


def _csv(path: Path, encoding: str | None, csv_options: dict[str, str]) -> Head:
    """Read rows from the first line with an image name or URL. The line above is the header."""
    file = given_or_sniffed(path, encoding, csv_options)
    rows = [row for _, row in islice(file.rows(), _ROWS)]
    is_data = [any(is_image_name(cell) or _is_url(cell) for cell in row) for row in rows]
    if not any(is_data):
        return Head()
    start = is_data.index(True)
    if start and len(rows[start - 1]) == 1 and len(rows[start]) > 1:
        raise DataError(
            f"{file.path} has a title, {rows[start - 1][0]!r:.60}, but no header. "
            "Remove the title, or put a header below it."
        )
    names = rows[start - 1] if start else [f"column{n}" for n in range(len(rows[0]))]
    table = [dict(zip(names, row, strict=False)) for row in rows[start:]]
    return Head(table, {} if start else {"header": False})


def _json(path: Path, encoding: str | None, csv_options: dict[str, str]) -> Head:
    """Read a JSON file's first rows, and detect the coco, karpathy and vqa layouts."""
    with open_text(path, encoding) as file:
        rows = _mappings([*islice(JsonItems(file, path).rows(), _ROWS)])
    if rows and "direct_answers" in rows[0]:
        return Head(keys={"format": "vqa"})
    if len(rows) != 1 or any(map(is_image_name, rows[0].values())):
        return Head(rows)
    # The file is a single JSON object, so look for the list of rows under one of its keys.
    values = {key: _mappings(value) for key, value in rows[0].items()}
    lists = {key: items for key, items in values.items() if items}
    match lists:
        case {"images": [{"sentences": _, "filename": name} as image, *_]}:
            sample = Path(str(image.get("filepath", "")), str(name))
            return Head([{"image": str(sample)}], {"format": "karpathy"})
        case {"images": [{"file_name": name}, *_], "annotations": _}:
            return Head([{"image": name}], {"format": "coco"})
        case {"questions": [{"question_id": _, "image_id": int()}, *_]}:
            return Head(keys={"format": "vqa"})
    if not lists:
        return Head(rows)
    key = max(lists, key=lambda key: len(lists[key]))
    return Head(lists[key][:_ROWS], {"options": {"key": key}})


def _mappings(value: Any) -> list[dict[str, Any]]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def _parquet(path: Path, encoding: str | None, csv_options: dict[str, str]) -> Head:
    with open_parquet(path) as file:
        batch = next(checked_batches(file, _ROWS), None)
        return Head([] if batch is None else batch.to_pylist())


def _flickr(path: Path, encoding: str | None, csv_options: dict[str, str]) -> Head:
    lines = (TOKEN_LINE.match(line.strip()) for line in islice(text_lines(path, encoding), _ROWS))
    return Head([{"image": parts[1]} for parts in lines if parts])


_HEAD_READERS = {
    "csv": _csv,
    "json": _json,
    "parquet": _parquet,
    "flickr": _flickr,
}


def guess_columns(rows: list[dict[str, Any]], given: Given) -> dict[str, str | None]:
    """Return `given` (field -> column), plus guesses for fields without a same-named column."""
    columns: dict[str, list[Any]] = {}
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

    names = [*columns]
    named_as_images = [columns[names[n]] for n in candidates("image", names, {})]
    # True if all columns with a usual image name hold URLs, or if there is no such column.
    only_urls = all(_is_url(values[0]) for values in named_as_images)
    is_embedded = any(_is_embedded_image(values[0]) for values in columns.values())
    if "image" not in given and not is_embedded and only_urls:
        guess("image", lambda _, values: 2 * sum(map(is_image_name, values)) > len(values))
        urls = [name for name, values in columns.items() if _is_url(values[0])]
        if urls and not is_settled("image", "image_id", "video_id"):
            guessed["image"] = urls[0]  # Opening then fails with advice on downloading the images.
    contents = ("caption", "question", "class_id", "class_name")
    if not is_settled(*contents):
        guess("caption", lambda name, values: not _is_class(name) and _are_sentences(values))
    if not is_settled(*contents):
        guess("class_id", lambda name, values: _is_class(name) and _are_numbers(values))
    if not is_settled(*contents):
        guess("class_name", lambda name, _: _is_class(name))
    return guessed


def _is_url(value: Any) -> bool:
    return isinstance(value, str) and re.match(r"\s*\w+://", value) is not None


def _is_embedded_image(value: Any) -> bool:
    return isinstance(value, bytes) or (isinstance(value, dict) and "bytes" in value)


def _is_class(name: str) -> bool:
    return _CLASS_COLUMN.fullmatch(name.strip().lower()) is not None


def _are_numbers(values: list[Any]) -> bool:
    return all(str(value).strip().lstrip("-").isdecimal() for value in values)


def _are_sentences(values: list[Any]) -> bool:
    """Whether the values are text of at least two words on average."""
    texts = [text for value in values for text in (value if isinstance(value, list) else [value])]
    if not all(isinstance(text, str) for text in texts) or all(map(is_image_name, texts)):
        return False
    words = sum(any(map(str.isalpha, word)) for text in texts for word in text.split())
    return words >= 2 * len(texts)
