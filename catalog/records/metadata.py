"""An entry's Metadata. What depends on a root or a file is computed on access.

The code that reads files is imported on access too, which keeps `import catalog` quick.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import PurePosixPath
from typing import Any

from catalog.config.entry import Entry, Source, Subset
from catalog.config.formats import format_spec
from catalog.config.roots import Root, RootedPath, to_posix
from catalog.core.errors import MissingDataError, suggest
from catalog.records.catalogs import Metadata
from catalog.records.opened import Tables


class EntryMetadata(Metadata):
    def __getattr__(self, key: str) -> Any:
        computed = vars(self).get("_computed")
        if computed is None:  # While unpickling.
            return super().__getattr__(key)
        if key in computed and (value := computed[key]()) is not None:
            return value
        try:
            return super().__getattr__(key)  # Answers detectron2's renamed keys.
        except AttributeError:
            hint = suggest(key, (vars(self).keys() | computed.keys()) - {"_computed", key})
        if key in computed:
            hint = "It has no classes, or its members list different ones."
        if key == "arrows":
            hint = 'It has several sources; use metadata(record["dataset"]).arrows.'
        raise AttributeError(f'The metadata of "{self.name}" has no "{key}". {hint}')

    def as_dict(self) -> dict[str, Any]:
        """Leaves out what only missing data could tell, and fetches nothing."""
        from catalog.storage.remote.sync import offline

        facts = super().as_dict()
        for key, compute in facts.pop("_computed").items():
            with suppress(MissingDataError), offline():
                if key not in facts and (value := compute()) is not None:
                    facts[key] = value
        return facts


def metadata_of(entry: Entry) -> EntryMetadata:
    facts: dict[str, Any] = {
        "name": entry.name,
        "role": entry.role,
        "description": entry.description,
    }
    if entry.evaluator:
        facts["evaluator_type"] = entry.evaluator
    if entry.expect:
        facts["expect"] = entry.expect
    computed = _source_getters(entry) | _class_getters(entry)
    for key, value in entry.metadata.items():
        computed.pop(key, None)
        if isinstance(value, RootedPath):
            computed[key] = partial(_fetched, entry.bare(), value)
        else:
            facts[key] = value
    return EntryMetadata(**facts, _computed=computed)


def _fetched(entry: Entry, path: RootedPath) -> str:
    """A file is fetched. A folder is not, since it may be all of ImageNet."""
    from catalog.storage.paths import RequiredPath, fetch_remote

    fetch_remote(entry, [RequiredPath("optional", path.root, path.path)])
    return _local(path.root, path.path)


def _local(root: Root, relative: str) -> str:
    from catalog.storage.paths import local_path

    return str(local_path(root, relative))


def _class_getters(entry: Entry) -> dict[str, Callable[[], Any]]:
    lean = _with_class_names_only(entry)
    return {"thing_classes": partial(_class_names, lean), "num_classes": partial(_count, lean)}


def _with_class_names_only(entry: Entry) -> Entry:
    """Metadata must pickle, which an entry's other settings may not."""
    kept = {key: value for key, value in entry.metadata.items() if key == "thing_classes"}
    return replace(entry.with_members(_with_class_names_only), mapper={}, metadata=kept)


def _class_names(entry: Entry) -> list[str] | None:
    from catalog.formats.base import class_names

    return class_names(entry)


def _count(entry: Entry) -> int | None:
    return len(_class_names(entry) or ()) or None


def _source_getters(entry: Entry) -> dict[str, Callable[[], Any]]:
    while isinstance(entry.data, Subset):  # A subset's records are its parent's own.
        entry = entry.data.of
    if not isinstance(source := entry.data, Source):
        return {}
    facts: dict[str, Callable[[], Any]] = {"arrows": partial(Tables, entry.bare())}
    if format_spec(source.format).in_place:
        folder = PurePosixPath(to_posix(source.files[0])).parent
        facts["arrow_root"] = partial(_local, source.root, str(folder))
    if source.images:
        facts["image_root"] = partial(_local, source.root, source.images)
    if source.features:
        facts["feature_root"] = partial(_local, source.root, source.features)
    return facts
