"""The `flowers102` format: Oxford's 102 flowers, labelled and split in two MATLAB 5 files.

This module parses those files itself, since one damaged byte can crash `scipy.io.loadmat`.
"""

import struct
import zlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from catalog.core.errors import DataError, abridge
from catalog.core.validation import require_choice
from catalog.formats.base import Reader, SourceFiles
from catalog.formats.classes import Classes
from catalog.formats.labelled import checked_labels, labelled_rows
from catalog.storage.imported import cached_import

#: The variable in setid.mat that lists each split's images.
_SPLITS = {"train": "trnid", "val": "valid", "valid": "valid", "test": "tstid"}
_LABELS = tuple(map(str, range(1, 103)))

# Codes of the MAT-file format. Only little-endian files are read.
_VERSION_5 = b"\0\1IM"
_MATRIX = 14
_COMPRESSED = 15
_NUMBER_CLASSES = range(6, 16)
_TYPES = {1: "i1", 2: "u1", 3: "<i2", 4: "<u2", 5: "<i4", 6: "<u4", 12: "<i8", 13: "<u8"}
_MOST_BYTES = 1 << 26  # The limit on one variable's decompressed size.


def read_flowers(source: SourceFiles) -> pa.RecordBatch:
    assert source.classes is not None
    split = _SPLITS[require_choice("split", source.split, _SPLITS)]
    path, labels = _variable(source.files, "labels")
    labels = checked_labels(labels, len(labels), range(1, len(source.classes.names) + 1), path)
    path, numbers = _variable(source.files, split)
    if ((numbers < 1) | (numbers > len(labels))).any():
        raise DataError(
            f"{path} lists images other than the {len(labels):,} that have labels. "
            "Download both files again."
        )
    images = pa.array([f"image_{number:05}.jpg" for number in numbers], pa.string())
    rows = labelled_rows(images, labels[numbers - 1] - 1, source.classes)
    return rows.append_column("image_id", pa.array(numbers))


def _variable(paths: tuple[Path, ...], name: str) -> tuple[Path, NDArray[np.int64]]:
    """The first of `paths` that has the variable `name`, and the variable's values."""
    for path in paths:
        vector = read_vector(path, name)
        if vector is not None:
            return path, vector
    raise DataError(
        f'there is no variable "{name}" in {abridge([*map(str, paths)])}. '
        "List imagelabels.mat and setid.mat under `files`."
    )


def _classes(source: SourceFiles) -> Classes:
    return Classes(_LABELS, tuple(_torchvision_names()) or _LABELS)


@cached_import("torchvision")
def _torchvision_names() -> list[str]:
    """The class names from torchvision, if it is recent enough. The dataset has only numbers."""
    from torchvision.datasets import Flowers102

    return list(getattr(Flowers102, "classes", []))


def read_vector(path: Path, name: str) -> NDArray[np.int64] | None:
    """The integer vector `name` in a MATLAB file, or None if the file has no such variable."""
    try:
        content = memoryview(path.read_bytes())
        if content[124:128] != _VERSION_5:
            raise ValueError("it is not of version 5 to 7")
        for kind, body in [*_elements(content[128:])]:
            if kind == _COMPRESSED:
                [(kind, body)] = _elements(_unpacked(body))
            vector = _vector(body, name) if kind == _MATRIX else None
            if vector is not None:
                return vector
    except (ValueError, struct.error, zlib.error) as error:
        raise DataError(
            f"cannot read {path} as a MATLAB file: {error}. Download it again."
        ) from None
    return None


def _elements(data: memoryview) -> Iterator[tuple[int, memoryview]]:
    """The type code and the content of each data element in `data`."""
    while data:
        kind, size = struct.unpack_from("<II", data)
        start = 8
        if kind >> 16:  # The small form: type and size share four bytes, and the data follows.
            size, kind = divmod(kind, 1 << 16)
            start = 4
        end = start + size
        if end > len(data):
            raise ValueError("it is cut short")
        yield kind, data[start:end]
        padding = 0 if kind == _COMPRESSED else -end % 8
        data = data[end + padding :]


def _unpacked(body: memoryview) -> memoryview:
    unpacker = zlib.decompressobj()
    data = unpacker.decompress(body, _MOST_BYTES)
    if not unpacker.eof:
        raise ValueError(f"a variable is cut short, or larger than {_MOST_BYTES >> 20} MiB")
    return memoryview(data)


def _vector(matrix: memoryview, wanted: str) -> NDArray[np.int64] | None:
    """A matrix element's values, or None if its name is not `wanted`."""
    parts = _elements(matrix)
    flags, shape, name, (kind, data) = (next(parts, (0, memoryview(b""))) for _ in range(4))
    if name[1] != wanted.encode():
        return None
    if struct.unpack_from("B", flags[1])[0] not in _NUMBER_CLASSES or kind not in _TYPES:
        raise ValueError(f'"{wanted}" does not hold whole numbers')
    values = np.frombuffer(data, _TYPES[kind])
    rows, columns = struct.unpack("<ii", shape[1])
    if len(values) != rows * columns or min(rows, columns) > 1:
        raise ValueError(f'"{wanted}" is no whole vector')
    return values.astype(np.int64)


FLOWERS102 = Reader(read_flowers, find_classes=_classes)
