"""Writes an entry as YAML that `load_yaml` reads back."""

from typing import Any

import yaml

from catalog.config.entry import Entry
from catalog.config.roots import RootedPath
from catalog.config.schema import VERSION


def settings_of(entry: Entry) -> dict[str, Any]:
    """The keys that say how an entry's records are used, wherever they are stored."""
    metadata = {key: _spelled(value) for key, value in entry.metadata.items()}
    settings = {"description": entry.description, "role": entry.role, "per": entry.per}
    rest = {"evaluator": entry.evaluator, "mapper": entry.mapper, "metadata": metadata}
    return {key: value for key, value in (settings | rest).items() if value}


def entry_as_yaml(name: str, keys: dict[str, Any]) -> str:
    document = {"version": VERSION, "datasets": {name: keys}}
    return yaml.dump(document, Dumper=_Dumper, sort_keys=False, default_flow_style=None, width=100)


class _Dumper(yaml.SafeDumper):
    """Python objects, which an entry from `register` may hold, are written as their repr."""


_Dumper.add_multi_representer(object, lambda dumper, value: dumper.represent_str(repr(value)))


def _spelled(value: Any) -> Any:
    if not isinstance(value, RootedPath):
        return value
    return {"root": value.root.name, "path": value.path} if value.root.name else value()
