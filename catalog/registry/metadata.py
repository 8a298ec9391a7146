"""An entry's Metadata. What depends on a root or a file is computed on access."""

from collections.abc import Callable
from functools import partial
from pathlib import PurePosixPath
from typing import Any

from catalog.config.entry import Entry, Source, Subset
from catalog.config.roots import RootedPath, portable
from catalog.errors import suggest
from catalog.registry.catalogs import Metadata
from catalog.registry.opened import Tables


class EntryMetadata(Metadata):
    def __getattr__(self, key: str) -> Any:
        computed = vars(self).get("_computed")
        if computed is None:  # While unpickling.
            return super().__getattr__(key)
        if key in computed:
            return computed[key]()
        try:
            return super().__getattr__(key)  # Answers detectron2's renamed keys.
        except AttributeError:
            hint = suggest(key, (vars(self).keys() | computed.keys()) - {"_computed"})
        if key == "arrows":
            hint = 'It has several sources; use metadata(record["dataset"]).arrows.'
        raise AttributeError(f'The metadata of "{self.name}" has no "{key}". {hint}')

    def as_dict(self) -> dict[str, Any]:
        facts = super().as_dict()
        computed = facts.pop("_computed")
        return facts | {key: compute() for key, compute in computed.items()}


def metadata_of(entry: Entry) -> EntryMetadata:
    facts = {"name": entry.name, "role": entry.role, "description": entry.description}
    if entry.evaluator:
        facts["evaluator_type"] = entry.evaluator
    computed = _source_facts(entry)
    for key, value in entry.metadata.items():
        computed.pop(key, None)
        (computed if isinstance(value, RootedPath) else facts)[key] = value
    return EntryMetadata(**facts, _computed=computed)


def _source_facts(entry: Entry) -> dict[str, Callable[[], Any]]:
    while isinstance(entry.data, Subset):  # A subset's records are its parent's own.
        entry = entry.data.of
    if not isinstance(source := entry.data, Source):
        return {}
    facts: dict[str, Callable[[], Any]] = {"arrows": partial(Tables, entry.bare())}
    if source.format == "arrow":
        folder = PurePosixPath(portable(source.files[0])).parent
        facts["arrow_root"] = RootedPath(source.root, str(folder))
    if source.images:
        facts["image_root"] = RootedPath(source.root, source.images)
    return facts
