"""The `folder` format: images with a metadata table, with caption files, or in class folders."""

import hashlib
import logging
import os
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path

import pyarrow as pa

from catalog.core.errors import ConfigError, DataError, abridge
from catalog.core.progress import printable
from catalog.core.validation import require_choice
from catalog.formats.base import Reader, SourceFiles, load_reader
from catalog.formats.classes import Classes
from catalog.formats.labelled import labelled_rows
from catalog.formats.tables.cells import ROWS
from catalog.formats.tables.text import captions_in, decode_text
from catalog.storage.cache import CacheLabel, cached_table
from catalog.storage.checksums import stamp
from catalog.storage.image_tree import Folder, digest_names, list_folder, survey_tree
from catalog.storage.ipc import MappedFile

_log = logging.getLogger("catalog")

#: The paths of an image and of its caption file, relative to the source's folder. One may be None.
_Pair = tuple[str | None, str | None]
_CHUNK = 65_536  # Rows in one batch of a class folder index.
#: The suffixes that a metadata table may have, and the format that reads each.
_TABLES = {"csv": "csv", "tsv": "csv", "jsonl": "json", "json": "json", "parquet": "parquet"}


def metadata_tables(folder: Path) -> list[Path]:
    """The files in `folder` that are named metadata.csv, metadata.jsonl or the like."""
    # Try each spelling, since listing a folder of a million images takes a second.
    names = (f"metadata.{suffix}" for suffix in _TABLES)
    spelled = (folder / spell(n) for n in names for spell in (str.upper, str.capitalize, str.lower))
    # Keyed by lowercase name: on a case-insensitive disk, all spellings are the same file.
    return [*{path.name.lower(): path for path in spelled if path.is_file()}.values()]


def _choose(source: SourceFiles) -> tuple[Reader, SourceFiles]:
    """The reader for the folder's layout, from `options.layout` or else detected from its files."""
    if "layout" in source.options:
        layout = require_choice(
            "layout", source.options["layout"], ("table", "captions", "classes")
        )
    elif source.classes and not (source.columns or source.fields):
        layout = "classes"
    elif metadata_tables(source.images):
        layout = "table"
    else:
        layout = "captions" if _has_caption_files(source.images) else "classes"
    if layout == "captions":
        return _CAPTION_FILES, source
    if layout == "classes":
        return _CLASS_FOLDERS, source
    tables = metadata_tables(source.images)
    if len(tables) != 1:
        raise DataError(
            f"{source.images} must hold one metadata table, such as metadata.csv, but holds "
            f"{len(tables)}. Or name the table under `files`, with its own `format`."
        )
    reader = load_reader(_TABLES[tables[0].suffix[1:].lower()], str(tables[0]))
    return reader, replace(source, files=tuple(tables))


def _has_caption_files(top: Path) -> bool:
    """Whether any image has a .txt file. For speed, checks only the first folder with images."""
    first = min((name for name, folder in survey_tree(top).items() if folder.count), default="")
    return any(image and text for image, text in _pairs_in(top, first))


def _read_caption_files(source: SourceFiles) -> Iterator[pa.RecordBatch]:
    if source.classes:
        raise ConfigError("a folder with captions takes no `classes`. Remove it.")
    unpaired: list[str] = []

    def rows() -> Iterator[tuple[str, list[str]]]:
        for image, text in _pairs(source.images):
            captions = _captions(text, source) if image and text else []
            if image and captions:
                yield image, captions
            else:
                unpaired.append(str(image or text))

    remaining = rows()
    while chunk := [*islice(remaining, ROWS)]:
        images, captions = zip(*chunk, strict=True)
        yield pa.record_batch({"image": pa.array(images), "caption": pa.array(captions)})
    if unpaired:
        where = printable(source.images)
        names = printable(abridge(unpaired))
        _log.warning("%s: no image or no caption, and so no record, for %s.", where, names)


def _captions(name: str, source: SourceFiles) -> list[str]:
    path = source.images / name
    text = decode_text(path.read_bytes(), source.encoding, path)
    return captions_in(text, by_line=source.options.get("lines", False))


def _pairs(top: Path) -> Iterator[_Pair]:
    for folder in sorted(survey_tree(top)):
        yield from _pairs_in(top, folder)


def _pairs_in(top: Path, folder: str) -> Iterator[_Pair]:
    _, images = list_folder(top / folder)
    prefix = f"{folder}/" if folder else ""
    with os.scandir(top / folder) as entries:  # Skip pipes, which would block when read.
        names = sorted(entry.name for entry in entries if entry.is_file() or entry.is_symlink())
    texts = {n[:-4]: prefix + n for n in names if n[-4:].lower() == ".txt" and n[0] != "."}
    stems = [image.rpartition(".")[0] for image in images]
    yield from (
        (prefix + image, texts.get(stem)) for image, stem in zip(images, stems, strict=True)
    )
    yield from ((None, texts[stem]) for stem in sorted(texts.keys() - set(stems)))


def _digest_caption_files(source: SourceFiles) -> str:
    """A digest of the images' names and their captions.

    Editing a file does not change its folder's modification time, so every caption file is checked
    with `stat`. Their contents are read again only if one of them has changed.
    """

    def digest(*, of_content: bool) -> str:
        total = hashlib.blake2b(digest_size=16)
        for image, text in _pairs(source.images):
            if image:
                inspect = Path.read_bytes if of_content else stamp
                caption = inspect(source.images / text) if text else None
                total.update(repr((image, caption)).encode())
        return total.hexdigest()

    try:
        key = ["captions", source.images.resolve(), digest(of_content=False)]
    except OSError as error:
        raise DataError(f"cannot read {error.filename}: {error.strerror}. Repair it.") from None
    label = CacheLabel("derived", str(source.images))
    path = cached_table(key, lambda: pa.table({"digest": [digest(of_content=True)]}), label)
    return MappedFile(path).table()["digest"][0].as_py()


_CAPTION_FILES = Reader(_read_caption_files, digest=_digest_caption_files)


def _read_class_folders(source: SourceFiles) -> Iterator[pa.RecordBatch]:
    paths: list[str] = []
    ids: list[int] = []
    for class_id, name, folder in _image_folders(source):
        _, images = list_folder(source.images / name)
        if digest_names(images) != folder.digest:
            raise DataError(
                f"{source.images / name} changed while it was being indexed. "
                "Open the dataset again once nothing writes to it."
            )
        paths += [f"{name}/{image}" for image in images]
        ids += [class_id] * len(images)
        if len(paths) >= _CHUNK:
            yield labelled_rows(pa.array(paths, pa.string()), ids, source.classes)
            paths = []
            ids = []
    yield labelled_rows(pa.array(paths, pa.string()), ids, source.classes)


def _image_folders(source: SourceFiles) -> list[tuple[int, str, Folder]]:
    """The class id, path and listing of each folder that holds images, in row order."""
    assert source.classes is not None
    ids = source.classes.ids()
    tree = survey_tree(source.images)
    labels = {name: name.partition("/")[0] for name in tree if name and tree[name].count}
    unlisted = sorted(set(labels.values()) - ids.keys())
    if unlisted and not source.options.get("skip_unlisted"):
        raise DataError(
            f"{source.images} holds images in {abridge(unlisted)}, which `classes` does not list. "
            "List them, or leave them out with `options: {skip_unlisted: true}`."
        )
    order = sorted((ids[label], name) for name, label in labels.items() if label in ids)
    if not order:
        loose = f", only {tree[''].count:,} beside them" if tree[""].count else ""
        raise DataError(
            f"{source.images} has no images in class folders{loose}. "
            "Put each image into a folder that is named after its class, give it a caption in a "
            ".txt file of the same name, or add a metadata.csv."
        )
    return [(class_id, name, tree[name]) for class_id, name in order]


def _classes(source: SourceFiles) -> Classes:
    """One class for each subfolder. Empty ones count, so that ids agree between splits."""
    return Classes.named(list_folder(source.images)[0])


def _digest_class_folders(source: SourceFiles) -> str:
    folders = _image_folders(source)
    return digest_names([f"{n} {name} {folder.digest}" for n, name, folder in folders])


_CLASS_FOLDERS = Reader(_read_class_folders, find_classes=_classes, digest=_digest_class_folders)


FOLDER = replace(_CLASS_FOLDERS, choose=_choose)
