"""A folder that holds one folder of images for each class, in torchvision's order."""

from collections.abc import Iterator

import pyarrow as pa

from catalog.config.class_lists import Classes
from catalog.config.source_files import SourceFiles
from catalog.errors import DataError, abridge
from catalog.formats.format import Format
from catalog.formats.labelled import labelled_rows
from catalog.storage.image_tree import Folder, digest_names, list_folder, survey_tree

_CHUNK = 65_536  # Rows.


def read_class_folders(source: SourceFiles) -> Iterator[pa.RecordBatch]:
    paths: list[str] = []
    ids: list[int] = []
    for class_id, name, folder in _filled_folders(source):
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
            paths, ids = [], []
    yield labelled_rows(pa.array(paths, pa.string()), ids, source.classes)


def _filled_folders(source: SourceFiles) -> list[tuple[int, str, Folder]]:
    """The folders that hold images, with their class ids, in the order of the rows."""
    assert source.classes is not None
    ids, tree = source.classes.ids(), survey_tree(source.images)
    filled = {name: name.partition("/")[0] for name in tree if name and tree[name].count}
    unlisted = sorted(set(filled.values()) - ids.keys())
    if unlisted and not source.options.get("skip_unlisted"):
        raise DataError(
            f"{source.images} holds images in {abridge(unlisted)}, which `classes` does not list. "
            "List them, or leave them out with `options: {skip_unlisted: true}`."
        )
    order = sorted((ids[label], name) for name, label in filled.items() if label in ids)
    if not order:
        loose = f", only {tree[''].count:,} beside them" if tree[""].count else ""
        raise DataError(
            f"{source.images} has no images in class folders{loose}. "
            "Put each image into a folder that is named after its class, give it a caption in a "
            ".txt file of the same name, or add a metadata.csv."
        )
    return [(class_id, name, tree[name]) for class_id, name in order]


def _classes(source: SourceFiles) -> Classes:
    """An empty folder counts, so that a split without some class keeps the others' ids."""
    return Classes.named(list_folder(source.images)[0])


def _survey(source: SourceFiles) -> str:
    return digest_names([f"{n} {name} {held.digest}" for n, name, held in _filled_folders(source)])


CLASS_FOLDERS = Format(read=read_class_folders, find_classes=_classes, survey=_survey)
