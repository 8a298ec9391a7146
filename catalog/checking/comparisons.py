"""The flaws that show only beside other records. Each function marks them in the scan."""

from collections.abc import Callable, Sequence

import numpy as np

from catalog.checking.contents import FEATURES, NOTHING
from catalog.checking.fields import stored_id
from catalog.checking.findings import Flaw
from catalog.checking.repeats import earliest_equal
from catalog.checking.scan import Scan
from catalog.permutation import Indices


def mark_repeated_ids(scan: Scan) -> None:
    earliest, named = earliest_equal(scan.fields["id"]), scan.fields["named"]
    slots = np.flatnonzero(named != named[earliest])
    scan.fields["flaws"][slots] |= Flaw.REPEATED_ID.value
    for slot in slots[: scan.reasons.most]:
        selection = scan.records.select(scan.indices[[slot]])
        id_ = stored_id(selection.records[0], selection.shards[selection.places[0, 0]])
        reason = f"record {scan.indices[earliest[slot]]} has the id {id_!r} too"
        scan.reasons.add(Flaw.REPEATED_ID, int(scan.indices[slot]), reason)


def mark_duplicates(scan: Scan) -> None:
    rows = readable(scan)
    earliest = rows[earliest_equal(scan.contents["digest"][rows])]
    copies, originals = rows[earliest != rows], earliest[earliest != rows]
    _mark(scan, Flaw.DUPLICATE, copies, lambda n: f"it equals record {_index(scan, originals[n])}")


def mark_feature_widths(scan: Scan) -> None:
    """One batch holds features of one width only."""
    rows = readable(scan)
    if not len(rows := rows[scan.contents["medium"][rows] == FEATURES]):
        return
    widths = scan.contents["width"]
    odd = rows[widths[rows] != (usual := np.bincount(widths[rows]).argmax())]
    _mark(scan, Flaw.FEATURE_WIDTH, odd, lambda n: f"it has {widths[odd[n]]} a frame, not {usual}")


def mark_overlap(training: Scan, evaluations: Sequence[Scan]) -> list[str]:
    """Marks the training side, where leaving records out keeps scores comparable.

    Returns the names of the evaluation splits that share anything with it.
    """
    rows = readable(training)
    digests = training.contents["digest"][rows]
    splits, twins = np.full((2, len(rows)), -1)
    names = []
    for number, other in enumerate(evaluations):
        if not len(theirs := readable(other)):
            continue
        theirs = theirs[other.contents["digest"][theirs].argsort(kind="stable")]
        nearest = theirs.take(other.contents["digest"][theirs].searchsorted(digests), mode="clip")
        shared = other.contents["digest"][nearest] == digests
        names += [other.records.name] if shared.any() else []
        splits[shared], twins[shared] = number, nearest[shared]
    found = np.flatnonzero(splits >= 0)

    def reason(n: int) -> str:
        other = evaluations[splits[found[n]]]
        return f"it equals record {_index(other, twins[found[n]])} of {other.records.name}"

    _mark(training, Flaw.OVERLAP, rows[found], reason)
    return names


def readable(scan: Scan) -> Indices:
    """The rows of `contents` that have a size and a digest."""
    unread = (Flaw.MISSING | Flaw.DAMAGED | Flaw.OVERSIZED).value
    contents = scan.contents
    return np.flatnonzero((contents["medium"] != NOTHING) & (contents["flaws"] & unread == 0))


def _mark(scan: Scan, flaw: Flaw, rows: Indices, reason: Callable[[int], str]) -> None:
    scan.contents["flaws"][rows] |= flaw.value
    for number, row in enumerate(rows[: scan.reasons.most].tolist()):
        scan.reasons.add(flaw, _index(scan, row), reason(number))


def _index(scan: Scan, row: int) -> int:
    return int(scan.indices[scan.firsts[row]])
