"""The `flowers102` format: Oxford's 102 flowers, labelled and split in two MATLAB files."""

from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from catalog.config.class_lists import Classes, installed_names
from catalog.config.source_files import SourceFiles
from catalog.errors import DataError, abridge, require_choice
from catalog.formats.format import Format
from catalog.formats.labelled import checked_labels, labelled_rows
from catalog.formats.matlab import read_vector

_SPLITS = {"train": "trnid", "val": "valid", "valid": "valid", "test": "tstid"}
_LABELS = tuple(map(str, range(1, 103)))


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
    for path in paths:
        if (vector := read_vector(path, name)) is not None:
            return path, vector
    raise DataError(
        f'there is no variable "{name}" in {abridge([*map(str, paths)])}. '
        "List imagelabels.mat and setid.mat under `files`."
    )


def _classes(source: SourceFiles) -> Classes:
    """The authors publish numbers only. Recent releases of torchvision have the usual names."""
    names = installed_names("torchvision", "torchvision/datasets/flowers102.py", "classes")
    return Classes(_LABELS, names or _LABELS)


FLOWERS102 = Format(
    read=read_flowers,
    needs=("files", "images", "split"),
    takes=("classes",),
    options={},
    find_classes=_classes,
)
