"""Leads from a record back to its shard, in any process."""

from collections.abc import Sequence
from typing import Any

from catalog.config.entry import Entry
from catalog.errors import ConfigError
from catalog.registry.access import entry_of
from catalog.registry.layering import linked
from catalog.registry.opened import opened_shards, shards_by_dataset, shards_of
from catalog.storage.shard import Record, Shard


class ShardFinder:
    """It pickles with the registry's entries, so that a spawned worker needs no registration."""

    def __init__(self) -> None:
        self._shards: dict[str, Sequence[Shard]] = {}
        self._entries: dict[str, Entry] = {}

    def __getstate__(self) -> dict[str, Any]:
        entries = {name: entry.bare() for name, entry in linked.items()}
        opened = {name: s for name, entry in linked.items() if (s := opened_shards(entry))}
        return {"_shards": opened | self._shards, "_entries": entries | self._entries}

    def remember(self, shards: Sequence[Shard]) -> None:
        self._shards.update(shards_by_dataset(shards))

    def find(self, record: Record) -> Shard | None:
        """None for a record that names only a file."""
        if not record.keys() >= {"dataset", "arr_id", "cur_id"}:
            if "file_name" in record:
                return None
            raise ConfigError(
                f"a record with the keys {', '.join(record)} does not lead to an image. "
                "Pass one from catalog.get, or one with a file_name."
            )
        name = record["dataset"]
        # What the registry gives is not kept, since the name may be registered anew.
        shards = self._shards.get(name) or shards_of(
            self._entries.get(name) or linked.get(name) or entry_of(name)
        )
        return shards[int(record["arr_id"])]
