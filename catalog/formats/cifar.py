"""The `cifar` format: the Python versions of CIFAR-10 and CIFAR-100."""

import re
from collections.abc import Iterator

import pyarrow as pa

from catalog.core.errors import DataError
from catalog.formats.base import Reader, SourceFiles
from catalog.formats.classes import Classes
from catalog.formats.labelled import labelled_rows, read_batch
from catalog.formats.pickles import as_text, read_pickle
from catalog.storage.ipc import pixel_array

_LONGEST_NAME = 1000


def read_cifar(source: SourceFiles) -> Iterator[pa.RecordBatch]:
    assert source.classes is not None
    keys = tuple(f"{prefix}labels" for prefix in _prefixes(source))
    for path in source.files:
        pixels, labels = read_batch(path, 32, keys, range(len(source.classes.names)))
        yield labelled_rows(pixel_array(pixels), labels, source.classes)


def _classes(source: SourceFiles) -> Classes:
    folder = source.files[0].parent
    for path in (folder / "batches.meta", folder / "meta"):
        if not path.exists():
            continue
        meta = read_pickle(path)
        for prefix in _prefixes(source):
            names = meta.get(f"{prefix}label_names")
            if isinstance(names, list) and names and all(map(_is_name, names)):
                return Classes.named(map(as_text, names))
    raise DataError(
        f"{folder} has no file batches.meta or meta that names these classes. "
        "Unpack the whole archive there, or list the names under `classes`."
    )


def _is_name(value: object) -> bool:
    """Whether `value` is short text without surrogates, which Arrow could not store."""
    is_short = isinstance(value, str | bytes) and len(value) <= _LONGEST_NAME
    return is_short and not re.search("[\ud800-\udfff]", as_text(value))


def _prefixes(source: SourceFiles) -> tuple[str, ...]:
    """How the label keys may start. CIFAR-10 has "labels", and CIFAR-100 "fine_labels"."""
    return ("coarse_",) if source.options.get("coarse") else ("", "fine_")


CIFAR = Reader(read_cifar, find_classes=_classes)
