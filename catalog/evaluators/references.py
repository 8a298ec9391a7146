"""The captions that predictions are compared with, by image id."""

from collections.abc import Collection
from pathlib import Path

import msgspec
import numpy as np

from catalog.errors import DataError
from catalog.evaluators.identity import shared_id
from catalog.registry.access import get

#: Ids are text here, since one file's 42 is another's "42".
References = dict[str, list[str]]


class _Annotation(msgspec.Struct, gc=False):
    image_id: int | str
    caption: str | None


class _CaptionFile(msgspec.Struct):
    annotations: list[_Annotation]


def references_in_file(path: Path, ids: Collection[str]) -> References:
    try:
        file = msgspec.json.decode(path.read_text(encoding="utf-8-sig"), type=_CaptionFile)
    except (OSError, UnicodeDecodeError, RecursionError, msgspec.DecodeError) as error:
        raise DataError(
            f"cannot read {path} as COCO captions: {error}. "
            "gt_json must be a whole UTF-8 file in the layout of captions_val2014.json."
        ) from None
    references: References = {id_: [] for id_ in ids}
    for annotation in file.annotations:
        if annotation.caption is not None and (id_ := str(annotation.image_id)) in references:
            references[id_].append(annotation.caption)
    return references


def references_in_split(name: str, ids: Collection[str]) -> References:
    records = get(name)
    whole = records.select(np.arange(len(records)))
    references: References = {id_: [] for id_ in ids}
    first_seen: dict[str, int] = {}
    images = whole.image_keys()
    for index, record in enumerate(whole.records):
        if (id_ := str(record["image_id"])) in references:
            if images[first := first_seen.setdefault(id_, index)] != images[index]:
                raise shared_id(record["image_id"], first, index)
            references[id_] += record.get("captions", [])
    return references
