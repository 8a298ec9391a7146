"""Leads from the records of a batch to their video features."""

import errno
from collections.abc import Iterator

from catalog.errors import DataError
from catalog.records.selection import Selection
from catalog.stopping import checkpoint
from catalog.video.npy import Features, map_features, view_features

_NO_FILE = {errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.ENAMETOOLONG, errno.ELOOP}


def features_of(selection: Selection) -> Iterator[tuple[int, Features]]:
    """Each slot with its mapped `[frames, D]` features. An unreadable one is rejected instead.

    One at a time, since every mapping holds a file descriptor and a batch could use them all up.
    """
    for slot, record in enumerate(selection.records):
        checkpoint()
        path = record.get("feature_file")
        try:
            features = _embedded(selection, slot) if path is None else map_features(path)
        except ValueError as reason:
            selection.reject(slot, f"cannot use {path or 'its features'}: {reason}")
        except PermissionError as error:
            raise DataError(
                f"{selection.name(slot)}: {path}: {error.strerror}. Check its permissions."
            ) from error
        except OSError as error:
            if error.errno not in _NO_FILE:
                # The machine's fault, which may pass. No substitute must hide it.
                error.add_note(f"While reading {path} for {selection.name(slot)}")
                raise
            selection.reject(slot, f"there is no file {path}")
        else:
            yield slot, features


def _embedded(selection: Selection, slot: int) -> Features:
    number, row, _ = selection.places[slot].tolist()
    has_column = bool(selection.shards) and "features" in selection.shards[number].columns
    if has_column and (cell := selection.shards[number].column("features")[row]).is_valid:
        return view_features(memoryview(cell.as_buffer()))
    if has_column or "feature_file" in selection.records[slot]:
        raise ValueError("there are none")
    raise DataError(
        f"{selection.dataset}: its records have no video features. Name the folder of .npy files "
        "as the source's `features`, or use another mapper."
    )
