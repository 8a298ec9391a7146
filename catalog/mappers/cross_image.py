"""The `cross_*` fields of `noun_prompts`: a partner's image and caption."""

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from catalog.errors import BadRecordError, ConfigError
from catalog.mappers.partners import Partners
from catalog.records import Records
from catalog.records.selection import Selection
from catalog.rng import Stream
from catalog.text.entities import Vocabulary


class Cross(NamedTuple):
    selection: Selection
    captions: list[str]
    entities: list[str]


class CrossImages:
    """Pairs within the records of the loader, or else within those that `open_records` gives."""

    def __init__(self, vocabulary: Vocabulary, open_records: Callable[[], Records] | None) -> None:
        self._vocabulary = vocabulary
        self._open_records = open_records
        self._bound: Partners | None = None
        self._opened: Partners | None = None

    def bind(self, records: Records) -> None:
        if self._bound and self._bound.records.fingerprint() != records.fingerprint():
            raise ConfigError(
                f"this mapper already takes its cross images from {self._bound.records.name}. "
                "Build a mapper for each dataset."
            )
        self._bound = Partners(records, self._vocabulary)

    @contextmanager
    def paired(self, selection: Selection, captions: Sequence[str], rng: Stream) -> Iterator[Cross]:
        """The partners of `selection`. One that the block rejects makes its record a bad one."""
        source = self._partners()
        partners = source.draw(selection, captions, rng.fork("partner"))
        theirs = copy.copy(source.select(selection, partners))
        theirs.rejected = None if selection.rejected is None else {}
        draws = rng.fork("caption").uniform()[:, 0].tolist()
        texts = [
            own if position is None else source.caption(record.get("captions", [""]), entity, draw)
            for (position, entity), record, own, draw in zip(
                partners, theirs.records, captions, draws, strict=True
            )
        ]
        try:
            yield Cross(theirs, texts, [partner.entity for partner in partners])
        except BadRecordError as error:  # From a single record, which collects nothing.
            raise selection.error(0, _blame(error)) from None
        for slot, failure in (theirs.rejected or {}).items():
            if slot not in (selection.rejected or ()):
                selection.reject(slot, _blame(failure))

    def _partners(self) -> Partners:
        if partners := self._bound or self._opened:
            return partners
        if self._open_records is None:
            raise ConfigError(
                "cross_image needs a dataset to take partners from. "
                "Build the mapper with catalog.build_mapper, or call mapper.bind(records)."
            )
        # Threads that race here make equal objects, and the cache's lock lets only one build.
        self._opened = Partners(self._open_records(), self._vocabulary)
        return self._opened


def _blame(error: BadRecordError) -> str:
    return f"its partner, {error.record}, cannot be used: {error.reason}"
