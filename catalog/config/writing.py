"""Writes an entry as YAML that `load_yaml` reads back."""

import re
from typing import Any

import yaml

from catalog.config.class_names import class_names
from catalog.config.entry import Entry
from catalog.config.roots import RootedPath
from catalog.config.schema import VERSION


def settings_of(entry: Entry) -> dict[str, Any]:
    """The keys that say how an entry's records are used, wherever they are stored."""
    metadata = {key: _spelled(value) for key, value in entry.metadata.items()}
    if names := class_names(entry):  # They may come from files that the new entry lacks.
        metadata["thing_classes"] = names
    settings = {"description": entry.description, "role": entry.role, "per": entry.per}
    rest = {"evaluator": entry.evaluator, "mapper": entry.mapper, "metadata": metadata}
    return {key: value for key, value in (settings | rest).items() if value}


def entry_as_yaml(name: str, keys: dict[str, Any]) -> str:
    document = {"version": VERSION, "datasets": {name: keys}}
    return yaml.dump(document, Dumper=_Dumper, sort_keys=False, default_flow_style=None, width=100)


class _Dumper(yaml.SafeDumper):
    """Python objects, which an entry from `register` may hold, are written as their repr."""


def _represent_text(dumper: yaml.SafeDumper, text: str) -> yaml.Node:
    # PyYAML would leave 089 and 1e3 bare, which we read as numbers.
    style = "'" if re.match(r"[-+]?\d", text) else None
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_representer(str, _represent_text)
_Dumper.add_multi_representer(object, lambda dumper, value: dumper.represent_str(repr(value)))


def _spelled(value: Any) -> Any:
    if not isinstance(value, RootedPath):
        return value
    return {"root": value.root.name, "path": value.path} if value.root.name else value()
