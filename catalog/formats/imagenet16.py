"""The `imagenet16` format: ImageNet reduced to 16x16, as NAS-Bench-201 publishes it."""

import hashlib
import logging
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa

from catalog.core.errors import ConfigError, DataError
from catalog.formats.base import Reader, SourceFiles
from catalog.formats.classes import Classes, read_lines
from catalog.formats.labelled import labelled_rows, read_batch
from catalog.storage.ipc import pixel_array

_log = logging.getLogger("catalog")

_LABELS = range(1, 1001)
PUBLISHED_MD5 = {
    "train_data_batch_1": "27846dcaa50de8e21a7d1a35f30f0e91",
    "train_data_batch_2": "c7254a054e0e795c69120a5727050e3f",
    "train_data_batch_3": "4333d3df2e5ffb114b05d2ffc19b1e87",
    "train_data_batch_4": "1620cdf193304f4a92677b695d70d10f",
    "train_data_batch_5": "348b3c2fdbb3940c4e9e834affd3b18d",
    "train_data_batch_6": "6e765307c242a1b3d7d5ef9139b48945",
    "train_data_batch_7": "564926d8cbf8fc4818ba23d2faac7564",
    "train_data_batch_8": "f4755871f718ccb653440b9dd0ebac66",
    "train_data_batch_9": "bb6dd660c38c58552125b1a92f86b5d4",
    "train_data_batch_10": "8f03f34ac4b42271a294f91bf480f29b",
    "val_data": "3410e3017fdaefba8d5073aaa65e4bd6",
}


def read_imagenet16(source: SourceFiles) -> Iterator[pa.RecordBatch]:
    assert source.classes is not None
    count = _class_count(source)
    if len(source.classes.names) != count:
        raise ConfigError(
            f"`classes` lists {len(source.classes.names)} names for {count} classes. "
            "Correct it, or set `options: {first_classes: N}`."
        )
    for path in source.files:
        pixels, labels = read_batch(path, 16, ("labels",), _LABELS)
        _compare_checksum(path)
        if count < len(_LABELS):
            is_kept = labels <= count
            pixels, labels = pixels[is_kept], labels[is_kept]
        yield labelled_rows(pixel_array(pixels), labels - 1, source.classes)


def _compare_checksum(path: Path) -> None:
    """Warn if the file differs from the published one. Users may trim it, so do not raise."""
    if path.name in PUBLISHED_MD5:
        with path.open("rb") as file:
            digest = hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False))
        if digest.hexdigest() != PUBLISHED_MD5[path.name]:
            _log.warning(
                "%s differs from the published file of that name (by MD5). "
                "Unless you changed it, download it again.",
                path,
            )


def _class_count(source: SourceFiles) -> int:
    count: int = source.options.get("first_classes", len(_LABELS))
    if count not in _LABELS:
        raise ConfigError(f"options.first_classes must be from 1 to 1000, not {count}.")
    return count


def _classes(source: SourceFiles) -> Classes:
    """The names in map_clsloc.txt, or else the label numbers.

    The pickles hold no names. ImageNet's usual list does not fit, since the order differs.
    """
    labels = tuple(map(str, _LABELS[: _class_count(source)]))
    path = source.files[0].with_name("map_clsloc.txt")
    if not path.exists():
        return Classes.named(labels)
    lines = [line.split(maxsplit=2) for line in read_lines(path)]
    names = {line[1]: line[2].strip().replace("_", " ") for line in lines if len(line) == 3}
    missing = [label for label in labels if label not in names]
    if missing:
        raise DataError(
            f"{path} has no line for the label {missing[0]}. Each must hold a WordNet id, "
            "a label and a name. Download it again, or remove it."
        )
    return Classes(labels, tuple(names[label] for label in labels))


IMAGENET16 = Reader(read_imagenet16, find_classes=_classes)
