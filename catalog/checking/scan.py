"""Runs both passes over one dataset, shared out among ranks and threads."""

from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from catalog.checking.contents import CONTENTS, read_contents
from catalog.checking.fields import FIELDS, FieldReader, Tallies
from catalog.checking.findings import Reasons
from catalog.checking.repeats import distinct
from catalog.checking.tokens import Ruler
from catalog.config.entry import Entry
from catalog.evaluators.ranks import Ranks
from catalog.loading.threads import prefetch
from catalog.permutation import Indices
from catalog.progress import progress
from catalog.records import Records
from catalog.records.subset import Sample
from catalog.registry.access import metadata

_READ_AT_ONCE, _DECODED_AT_ONCE = 4096, 32

_Rows = NDArray[np.void]


@dataclass(frozen=True, kw_only=True)
class Options:
    workers: int
    sample: int | None = None
    seed: int = 0
    max_pixels: int
    timeout: float
    examples: int = 5
    mapper: dict[str, Any] = field(default_factory=dict)  #: On top of each entry's.


@dataclass(frozen=True)
class Scan:
    """A slot is a position in `indices` and `fields`."""

    records: Records
    indices: Indices  #: Of the records that were checked, in rising order.
    fields: _Rows
    contents: _Rows  #: A row for each distinct image or clip.
    firsts: Indices  #: For each of those, the first slot that shows it.
    content_of: Indices  #: For each slot, its row in `contents`.
    tallies: Tallies
    reasons: Reasons


def scan(
    entry: Entry, records: Records, ruler: Ruler | None, options: Options, ranks: Ranks
) -> Scan | None:
    """Every rank takes part, and the main one gets the result."""
    indices = _chosen(len(records), options)
    reasons = Reasons(options.examples)
    with ranks.together():
        reader = FieldReader(entry, ruler, _class_counts(entry), reasons)
        own = indices[ranks.rank :: ranks.count]
        read = map(reader.read, map(records.select, _pieces(own, _READ_AT_ONCE)))
        fields = _collect(read, np.empty(len(own), FIELDS), f"Reading {entry.name}", "records")
    fields = _interleave(ranks.gather([fields]))

    firsts, content_of = distinct(fields["place"])
    own = ranks.share(indices[firsts])[ranks.rank :: ranks.count]
    with ranks.together():
        decoded = _decode(records, own, options, reasons)
        contents = _collect(
            decoded, np.empty(len(own), CONTENTS), f"Decoding {entry.name}", "files"
        )
    contents = _interleave(ranks.gather([contents]))
    reasons.merge(ranks.gather([reasons]))
    tallies = sum(ranks.gather([reader.tallies]), Tallies())
    if not ranks.is_main:
        return None
    return Scan(records, indices, fields, contents, firsts, content_of, tallies, reasons)


def _chosen(total: int, options: Options) -> Indices:
    if options.sample is None or options.sample >= total:
        return np.arange(total)
    return np.sort(Sample(total, options.sample, options.seed)[np.arange(options.sample)])


def _class_counts(entry: Entry) -> dict[str, int | None]:
    """The entry's own number of classes or, where its members differ, each member's."""
    counts = {p.name: getattr(metadata(p.name), "num_classes", None) for p in entry.walk()}
    return {name: counts[entry.name] or count for name, count in counts.items()}


def _decode(
    records: Records, indices: Indices, options: Options, reasons: Reasons
) -> Iterator[_Rows]:
    work = partial(read_contents, records, max_pixels=options.max_pixels)
    tasks, threads = _pieces(indices, _DECODED_AT_ONCE), options.workers
    results = prefetch(
        work,
        tasks,
        threads=threads,
        ahead=4 * threads,
        timeout=options.timeout,
        dataset=records.name,
    )
    with closing(results):
        for rows, flawed in results:
            for index, (flaw, reason) in sorted(flawed.items()):
                reasons.add(flaw, index, reason)
            yield rows


def _pieces(indices: Indices, length: int) -> Iterator[Indices]:
    return (indices[start : start + length] for start in range(0, len(indices), length))


def _collect(pieces: Iterable[_Rows], rows: _Rows, title: str, unit: str) -> _Rows:
    filled = 0
    with progress(title, len(rows), unit) as advance:
        for piece in pieces:
            rows[filled : filled + len(piece)] = piece
            filled += len(piece)
            advance(len(piece))
    return rows


def _interleave(shares: list[_Rows]) -> _Rows:
    """Undoes `[rank::count]`. Ranks other than the main one gather nothing, and get no rows."""
    if len(shares) == 1:
        return shares[0]
    rows = np.empty(sum(map(len, shares)), shares[0].dtype if shares else FIELDS)
    for rank, share in enumerate(shares):
        rows[rank :: len(shares)] = share
    return rows
