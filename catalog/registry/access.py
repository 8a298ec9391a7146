"""The public functions on names."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from catalog.config.declarations import layer_of_one, read_layer
from catalog.config.discovery import yaml_files
from catalog.config.entry import Entry
from catalog.errors import ConfigError, UnknownNameError, suggest
from catalog.registry.catalogs import DatasetCatalog, Metadata, MetadataCatalog
from catalog.registry.layering import add_layers, is_ours, linked

if TYPE_CHECKING:
    from catalog.records import Records


def names() -> list[str]:
    """The sorted names from YAML files and `register`."""
    return sorted(filter(is_ours, DatasetCatalog))


def get(name: str) -> Records:
    """The records of `name`: a lazy sequence of dicts that opens at once, whatever its size."""
    _require_registered(name)
    records: Records = DatasetCatalog.get(name)
    return records


def metadata(name: str) -> Metadata:
    """`MetadataCatalog.get(name)`, except that a mistyped name is an error."""
    _require_registered(name)
    return MetadataCatalog.get(name)


def load_yaml(path: str | os.PathLike[str]) -> list[str]:
    """Register all entries of a YAML file, or none, and return their names."""
    layer = read_layer(Path(path))
    add_layers([layer])
    return [declaration.name for declaration in layer.entries]


def register(name: str, **keys: Any) -> None:
    """Register one entry, with the keys that it would have in YAML."""
    add_layers([layer_of_one(name, keys)])


def entry_of(name: str) -> Entry:
    _require_registered(name)
    if not is_ours(name):
        raise ConfigError(
            f'"{name}" was put into DatasetCatalog by other code, so it has no entry here. '
            "Use that code's loader, or describe the data with catalog.register."
        )
    return linked[name]


def register_discovered() -> None:
    add_layers(map(read_layer, yaml_files()), at_import=True)


def _require_registered(name: str) -> None:
    if not isinstance(name, str):
        raise ConfigError(f"A dataset's name is one string, not {name!r}.")
    if name not in DatasetCatalog:
        raise UnknownNameError(f'There is no dataset "{name}". {suggest(name, DatasetCatalog)}')
