"""A folder in which each image has its caption beside it, in a .txt file of the same name."""

import hashlib
import logging
import os
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import pyarrow as pa

from catalog.config.source_files import SourceFiles
from catalog.errors import ConfigError, DataError, abridge
from catalog.formats.format import Format
from catalog.formats.tables.cells import ROWS
from catalog.formats.tables.text import captions_in, decode_text
from catalog.progress import printable
from catalog.storage.cache import cached_table
from catalog.storage.identity import stamp
from catalog.storage.image_tree import list_folder, survey_tree
from catalog.storage.ipc import MappedFile

_log = logging.getLogger("catalog")
#: An image and its caption file, below the folder. Either may be absent.
_Pair = tuple[str | None, str | None]


def has_caption_files(top: Path) -> bool:
    """Judged by the first folder with images, so that opening a tree of classes stays quick."""
    first = min((name for name, folder in survey_tree(top).items() if folder.count), default="")
    return any(image and text for image, text in _pairs_in(top, first))


def read_caption_files(source: SourceFiles) -> Iterator[pa.RecordBatch]:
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
        where, names = printable(source.images), printable(abridge(unpaired))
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
    with os.scandir(top / folder) as entries:  # Reading a pipe would never end.
        names = sorted(entry.name for entry in entries if entry.is_file() or entry.is_symlink())
    texts = {n[:-4]: prefix + n for n in names if n[-4:].lower() == ".txt" and n[0] != "."}
    stems = [image.rpartition(".")[0] for image in images]
    yield from (
        (prefix + image, texts.get(stem)) for image, stem in zip(images, stems, strict=True)
    )
    yield from ((None, texts[stem]) for stem in sorted(texts.keys() - set(stems)))


def _survey(source: SourceFiles) -> str:
    """A digest of names and captions. Editing a file leaves its folder's stamp as it was, so each
    caption file is looked at; they are read again only if one has changed."""

    def digest(*, of_content: bool) -> str:
        total = hashlib.blake2b(digest_size=16)
        for image, text in _pairs(source.images):
            if image:
                look = Path.read_bytes if of_content else stamp
                total.update(repr((image, text and look(source.images / text))).encode())
        return total.hexdigest()

    try:
        key = ["captions", source.images.resolve(), digest(of_content=False)]
    except OSError as error:
        raise DataError(f"cannot read {error.filename}: {error.strerror}. Repair it.") from None
    title = f"Reading {source.images}"
    path = cached_table(key, lambda: pa.table({"digest": [digest(of_content=True)]}), title)
    return MappedFile(path).table()["digest"][0].as_py()


CAPTION_FILES = Format(read=read_caption_files, survey=_survey)
