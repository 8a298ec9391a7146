"""Chooses each record's partner: from its own list if it has one, else from the entity index."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from catalog.errors import BadRecordError
from catalog.mappers.partners.entity_index import EntityIndex, entities_of
from catalog.mappers.partners.listed import FIELDS, ListedPartners
from catalog.mappers.partners.partner import ImageIdentity, Partner
from catalog.records import Records
from catalog.records.selection import Selection
from catalog.rng import Stream
from catalog.text.entities import Vocabulary


class Partners:
    """Partners come from `records` only, and show another image wherever one fits."""

    def __init__(self, records: Records, vocabulary: Vocabulary) -> None:
        self.records = records
        self._vocabulary = vocabulary
        self._images = ImageIdentity(records)
        has_lists = any(field in shard.columns for shard in records.shards for field in FIELDS)
        self._listed = ListedPartners(records) if has_lists else None
        if not (self._listed and self._listed.suffice):
            _ = self._index  # Now, and not in the middle of an epoch.

    def __reduce__(self) -> tuple[Any, ...]:
        return Partners, (self.records, self._vocabulary)

    @cached_property
    def _index(self) -> EntityIndex:
        return EntityIndex(self.records, self._vocabulary)

    def draw(self, selection: Selection, captions: Sequence[str], rng: Stream) -> list[Partner]:
        """`captions` holds the one that each record shows. A malformed list rejects its record."""
        images, draws = self._images(selection).tolist(), rng.uniform(2).tolist()
        partners = []
        for slot, record in enumerate(selection.records):
            try:
                options = self._listed.options(record) if self._listed else None
            except BadRecordError as error:
                selection.reject(slot, error.reason)
                options = [Partner(None, "")]
            if options:
                partners.append(self._one_of(options, images[slot], draws[slot]))
            else:
                entities = entities_of(record, [captions[slot]], self._vocabulary)
                partners.append(self._index.draw(record, images[slot], entities, draws[slot]))
        return partners

    def select(self, selection: Selection, partners: Sequence[Partner]) -> Selection:
        """The partners' records, slot for slot."""
        positions = [partner.position for partner in partners]
        if all(position is None for position in positions):
            return selection  # A hand-made record has no position.
        own = selection.indices
        return self.records.select(
            np.array([own[slot] if n is None else n for slot, n in enumerate(positions)])
        )

    def caption(self, captions: Sequence[str], entity: str, draw: float) -> str:
        """One of a partner's captions: if possible, one that mentions the shared entity."""
        if len(captions) > 1:
            wanted, find = set(self._vocabulary.canonical([entity])), self._vocabulary.find
            captions = [c for c in captions if wanted.intersection(find(c).entities)] or captions
        return captions[int(draw * len(captions))]

    def _one_of(self, options: list[Partner], image: int, draws: Sequence[float]) -> Partner:
        first = options[int(draws[0] * len(options))]
        # The first draw nearly always fits, which spares reading the other options.
        if first.position is None or self._other_images([first], image):
            return first
        options = self._other_images(options, image) or options
        return options[int(draws[1] * len(options))]

    def _other_images(self, options: list[Partner], image: int) -> list[Partner]:
        images = self._images(self.records.select(np.array([o.position for o in options])))
        return [option for option, other in zip(options, images, strict=True) if other != image]
