"""The `aircraft` format: FGVC-Aircraft's lists, with an image id and a class on each line."""

from collections.abc import Iterator

import pyarrow as pa

from catalog.core.errors import DataError, suggest
from catalog.formats.base import Reader, SourceFiles
from catalog.formats.classes import Classes, read_classes, read_lines
from catalog.formats.labelled import labelled_rows

#: Maps the prefix of an image list's file name to the class names file in the same folder.
_CLASS_FILES = {
    "images_variant_": "variants.txt",
    "images_family_": "families.txt",
    "images_manufacturer_": "manufacturers.txt",
}


def read_aircraft(source: SourceFiles) -> Iterator[pa.RecordBatch]:
    assert source.classes is not None
    known = source.classes.ids()
    for path in source.files:
        stems = []
        ids = []
        for number, line in enumerate(read_lines(path), 1):
            words = line.strip().split(maxsplit=1)
            if not words:
                continue
            if len(words) < 2 or words[1] not in known:
                raise DataError(
                    f"{path}, line {number}: {line!r:.80} is not an image id and a known class. "
                    + suggest(words[-1], known)
                )
            stems.append(words[0])
            ids.append(known[words[1]])
        images = pa.array([f"{stem}.jpg" for stem in stems], pa.string())
        rows = labelled_rows(images, ids, source.classes)
        yield rows.append_column("image_id", pa.array(stems, pa.string()))


def _classes(source: SourceFiles) -> Classes:
    first = source.files[0]
    for prefix, name in _CLASS_FILES.items():
        if first.name.startswith(prefix):
            return read_classes(first.with_name(name))
    raise DataError(f"the name of {first} does not say which classes it uses. Give `classes`.")


AIRCRAFT = Reader(read_aircraft, find_classes=_classes)
