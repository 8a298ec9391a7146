"""Leads from the records of a batch to their video features."""

from collections.abc import Iterator
from functools import partial

from catalog.errors import DataError
from catalog.records.selection import Selection
from catalog.video.npy import Features, map_features, view_features


def features_of(selection: Selection) -> Iterator[tuple[int, Features]]:
    """Each slot with its mapped `[frames, D]` features. An unreadable one is rejected instead.

    One at a time, since every mapping holds a file descriptor and a batch could use them all up.
    """
    return selection.read_each(partial(_features, selection))


def _features(selection: Selection, slot: int) -> Features:
    record = selection.records[slot]
    if (path := record.get("feature_file")) is not None:
        return map_features(path)
    number, row, _ = selection.places[slot].tolist()
    has_column = bool(selection.shards) and "features" in selection.shards[number].columns
    if has_column and (stored := selection.shards[number].blob("features", row)):
        return view_features(stored)
    if has_column or "feature_file" in record:
        raise ValueError("it has no features")
    raise DataError(
        f"{selection.dataset}: its records have no video features. Name the folder of .npy files "
        "as the source's `features`, or use another mapper."
    )
