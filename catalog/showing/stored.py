"""A record as it is stored."""

from collections import Counter

import numpy as np
from PIL import Image

from catalog.errors import BadRecordError
from catalog.image.decode import decode
from catalog.mappers.features import features_of
from catalog.records.selection import Selection
from catalog.showing.cards import Panel, Picture
from catalog.showing.pictures import heat_map

_PREVIEW = 448, 448
_READ = {"question", "answers", "class_name"}
_LEFT_OUT = {"captions", "arr_id", "cur_id"}
_LONGEST_DETAIL = 200


def stored_panel(selection: Selection) -> Panel:
    """Of a selection of one record."""
    [record] = selection.records
    panel = Panel(texts=[("caption", caption) for caption in record.get("captions", [])])
    for key, value in record.items():
        if key in _READ:
            panel.texts.append((key, _spelled(value)))
        elif key not in _LEFT_OUT and (key, value) != ("dataset", selection.dataset):
            panel.details.append((key, _spelled(value)[:_LONGEST_DETAIL]))
    try:
        panel.pictures += _pictures(selection)
    except BadRecordError as error:
        panel.problem = error.reason
    return panel


def _pictures(selection: Selection) -> list[Picture]:
    shard = selection.shards[selection.places[0, 0]]
    if "image" in shard.columns:
        [(slot, stored)] = selection.images()
        try:
            image = Image.fromarray(stored if isinstance(stored, np.ndarray) else decode(stored))
        except ValueError as reason:
            raise selection.error(slot, reason) from None
        label, is_small = f"{image.width} x {image.height}", max(image.size) <= _PREVIEW[0] // 2
        image.thumbnail(_PREVIEW)
        return [Picture(label, image, is_exact=is_small)]
    if shard.has_features:
        [(_, features)] = features_of(selection)
        if not len(features):
            raise selection.error(0, "it has no frames")
        return [Picture("{} frames x {}".format(*features.shape), heat_map(features))]
    return []


def _spelled(value: object) -> str:
    """Equal items of a list are counted, as ten annotators often give one answer."""
    if not isinstance(value, list) or not all(isinstance(item, str) for item in value):
        return str(value)
    return ", ".join(
        item + (f" ({n} times)" if n > 1 else "") for item, n in Counter(value).items()
    )
