"""For each entity, the records that mention it: partners without a preparation script."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing
from functools import partial

import numpy as np
import pyarrow as pa

from catalog.mappers.partners.partner import ImageIdentity, Partner
from catalog.permutation import Indices
from catalog.progress import progress
from catalog.records import Records
from catalog.records.derived import derived_table, runs
from catalog.storage.parallel import parallel_map, process_count
from catalog.storage.shard import Record
from catalog.text.entities import Vocabulary

_VERSION = 1  # Raise it when the rules for entities change.
_TASK = 10_000
_LEAST_FOR_A_PROCESS = 100_000
_NUMBERS = pa.large_list(pa.int64())
_SCHEMA = pa.schema([("entity", pa.string()), ("images", _NUMBERS), ("positions", _NUMBERS)])


def entities_of(record: Record, captions: Sequence[str], vocabulary: Vocabulary) -> list[str]:
    """Those that the record's `entity` lists, or else those that `captions` mention."""
    listed = record.get("entity") or ()
    names = listed.split(",") if isinstance(listed, str) else listed
    if isinstance(names, Sequence) and (entities := vocabulary.canonical(map(str, names))):
        return entities
    return list(dict.fromkeys(e for text in captions for e in vocabulary.find(text).entities))


class EntityIndex:
    """An entity's records are sorted by image, so that a draw can step over one image's."""

    def __init__(self, records: Records, vocabulary: Vocabulary) -> None:
        self._records = records
        key = ["entities", _VERSION, vocabulary.spellings]
        table = derived_table(records, key, partial(_build, records, vocabulary))
        self._mentions: dict[str, tuple[Indices, Indices]] = {
            names[0].as_py(): (images.values.to_numpy(), positions.values.to_numpy())
            for names, images, positions in (batch.columns for batch in table.to_batches())
        }

    def draw(
        self, record: Record, image: int, entities: list[str], draws: Sequence[float]
    ) -> Partner:
        """One of `entities`, then a record that shares it. Each step takes one of two `draws`."""
        spans = {name: self._span(name, image) for name in entities if name in self._mentions}
        if shared := [e for e, span in spans.items() if len(span) < len(self._mentions[e][1])]:
            entity = shared[int(draws[0] * len(shared))]
            positions, own = self._mentions[entity][1], spans[entity]
            number = int(draws[1] * (len(positions) - len(own)))
            number += len(own) if number >= own.start else 0
            return Partner(int(positions[number]), entity)
        # No other image shows any of them, but another caption of this one may.
        options = [
            Partner(position, entity)
            for entity in spans
            for position in self._other_captions(record, self._mentions[entity][1])
        ] or [Partner(None, entity) for entity in entities or [""]]
        return options[int(draws[0] * len(options))]

    def _span(self, entity: str, image: int) -> range:
        images = self._mentions[entity][0]
        return range(images.searchsorted(image), images.searchsorted(image, side="right"))

    def _other_captions(self, record: Record, positions: Indices) -> list[int]:
        # By content, since a mix holds one record at several positions.
        others = zip(positions.tolist(), self._records.select(positions).records, strict=True)
        return [n for n, other in others if other.get("captions") != record["captions"]]


def _build(records: Records, vocabulary: Vocabulary) -> Iterator[pa.RecordBatch]:
    """One batch for each entity. Memory holds 16 bytes for each mention, and no text."""
    tasks = runs(range(len(records)), _TASK)
    work = partial(_scan, records, vocabulary)
    processes = process_count(len(records), _LEAST_FOR_A_PROCESS)
    pieces: defaultdict[str, list[Indices]] = defaultdict(list)
    with (
        progress(f"Finding the entities of {records.name}", len(records), "records") as advance,
        closing(parallel_map(work, tasks, processes)) as results,
    ):
        for task, found in zip(tasks, results, strict=True):
            for entity, mentions in found.items():
                pieces[entity].append(mentions)
            advance(len(task))
    for entity in sorted(pieces):
        mentions = np.concatenate(pieces.pop(entity))
        order = mentions[:, 0].argsort(kind="stable")
        lists = (pa.LargeListArray.from_arrays([0, len(order)], c[order]) for c in mentions.T)
        yield pa.record_batch([[entity], *lists], schema=_SCHEMA)


def _scan(records: Records, vocabulary: Vocabulary, task: range) -> dict[str, Indices]:
    """For each entity, `[N, 2]`: the image and position of each record that has it."""
    selection = records.select(np.arange(task.start, task.stop))
    images = ImageIdentity(records)(selection).tolist()
    found = defaultdict(list)
    for record, image, position in zip(selection.records, images, task, strict=True):
        for entity in entities_of(record, record.get("captions", ()), vocabulary):
            found[entity].append((image, position))
    return {entity: np.array(mentions, np.int64) for entity, mentions in found.items()}
