"""Tells a source's format and files from a path."""

import glob
import re
from pathlib import Path
from typing import Any

from catalog.config.braces import expand_braces
from catalog.errors import ConfigError, DataError, MissingDataError, abridge, suggest
from catalog.formats.flickr import TOKEN_LINE
from catalog.formats.folder import metadata_tables
from catalog.formats.tables.text import open_text
from catalog.storage.image_tree import survey_tree

_SHARDS = {
    "webdataset": (".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz", ".tar.zst"),
    "parquet": (".parquet", ".pq"),
    "arrow": (".arrow", ".feather"),
}
_TABLES = {"json": (".json", ".jsonl", ".ndjson"), "csv": (".csv", ".tsv")}
_SPLIT = re.compile(r"(?<![a-z])(train|val|valid|validation|dev|test)(?![a-z])")


def recognise(path: Path, split: str | None, encoding: str | None) -> tuple[dict[str, Any], Path]:
    """The source's `format` with its `files` or `images`, and the first of its files."""
    if path.is_dir():
        return _of_folder(path, split)
    first = path if path.exists() else _first_match(path)
    return {"format": _format_of(first, encoding), "files": [str(path)]}, first


def _first_match(pattern: Path) -> Path:
    try:
        first = expand_braces(str(pattern))[0]
    except ConfigError:
        first = str(pattern)
    if not (matches := sorted(glob.glob(first, recursive=True))):  # noqa: PTH207
        raise MissingDataError(f"cannot find {pattern}. Correct the path.")
    return Path(matches[0])


def _format_of(file: Path, encoding: str | None) -> str:
    for name, suffixes in (_SHARDS | _TABLES).items():
        if file.name.lower().endswith(suffixes):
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
    if len(parts := [name for name in tree[""].folders if _SPLIT.fullmatch(name.lower())]) > 1:
        raise _several_splits(folder, parts)
    if metadata_tables(folder):
        return {"format": "folder", "images": str(folder)}, folder
    has_images = any(held.count for held in tree.values())
    for name, suffixes in _SHARDS.items():
        # img2dataset leaves a Parquet file of URLs beside each folder of images.
        if name == "parquet" and has_images and any(folder.glob("*_stats.json")):
            continue
        for suffix in suffixes:
            if files := sorted(folder.glob(f"[!.]*{suffix}")):
                pattern, files = _one_split(folder, files, suffix, split)
                pattern = f"{glob.escape(str(folder))}/{pattern}"
                return {"format": name, "files": [pattern]}, files[0]
    tables = sorted(p for ends in _TABLES.values() for end in ends for p in folder.glob(f"*{end}"))
    if len(tables) == 1 and not has_images:
        return {"format": _format_of(tables[0], None), "files": [str(tables[0])]}, tables[0]
    if not has_images:
        listed = f", only {abridge([table.name for table in tables])}" if tables else ""
        raise DataError(f"{folder} holds neither images nor shards{listed}. Name the file itself.")
    return {"format": "folder", "images": str(folder)}, folder


def _one_split(
    folder: Path, files: list[Path], suffix: str, split: str | None
) -> tuple[str, list[Path]]:
    """Shards of training and test data often share a folder, and must not end up in one entry."""
    splits = {file: found[1] for file in files if (found := _SPLIT.search(file.name))}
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
