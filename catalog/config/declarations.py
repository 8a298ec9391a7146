"""Roots and entries as one YAML file or one call declares them, checked but not yet linked."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from catalog.config.roots import at_home
from catalog.config.schema import VERSION, EntrySpec, FileSpec, RootSpec
from catalog.config.typed import convert, plain
from catalog.config.yaml_text import read_yaml
from catalog.errors import ConfigError, naming

_CLASS_LISTS = ("thing_classes", "stuff_classes", "class_names")


@dataclass(frozen=True)
class Declaration:
    name: str
    spec: EntrySpec
    folder: Path  #: Where paths without a root start.
    origin: str = field(compare=False)  #: The file or call, for messages.

    @property
    def where(self) -> str:
        return f'{self.origin}: entry "{self.name}"'


@dataclass(frozen=True)
class Layer:
    origin: str
    roots: dict[str, RootSpec]
    entries: list[Declaration]


def read_layer(path: Path) -> Layer:
    data = read_yaml(at_home(path).absolute()) or {}
    path = at_home(path).resolve()
    # Checked first: a later version's new keys would otherwise be reported as mistakes.
    if (
        isinstance(data, dict)
        and type(version := data.get("version")) is int
        and version != VERSION
    ):
        raise ConfigError(
            f"{path}: this release reads `version: {VERSION}`, not {version!r}. "
            "Correct the version, or upgrade catalog."
        )
    file = convert(data, FileSpec, str(path))
    roots = {
        name: _root(root, f'{path}: root "{name}"') for name, root in (file.roots or {}).items()
    }
    entries = [
        _declare(name, entry, path.parent, str(path))
        for name, entry in (file.datasets or {}).items()
    ]
    return Layer(str(path), roots, entries)


def layer_of_one(name: str, keys: dict[str, Any]) -> Layer:
    origin = "catalog.register"
    with naming(f'{origin}: entry "{name}"', ConfigError):
        data = plain(keys)
    return Layer(origin, {}, [_declare(name, data, Path.cwd(), origin)])


def _root(data: Any, where: str) -> RootSpec:
    root = convert({"default": data} if isinstance(data, str) else data, RootSpec, where)
    if root.env is None and root.default is None:
        raise ConfigError(f"{where}: give `env`, `default` or both.")
    return root


def _declare(name: str, data: Any, folder: Path, origin: str) -> Declaration:
    if not isinstance(name, str) or not re.fullmatch(r"\w[\w.+/-]*", name):
        raise ConfigError(
            f"{origin}: {name!r} cannot name a dataset. Use letters, digits and _ . + / -"
        )
    where = f'{origin}: entry "{name}"'
    spec = convert(data, EntrySpec, where)
    for key in _CLASS_LISTS:
        _require_class_names(spec.metadata.get(key, []), f"{where}: metadata.{key}")
    return Declaration(name, spec, folder, origin)


def _require_class_names(names: Any, where: str) -> None:
    if not isinstance(names, list):
        raise ConfigError(f"{where} must be a list of class names.")
    for position, name in enumerate(names):
        if not isinstance(name, str):
            raise ConfigError(
                f"{where}[{position}] reads as {name!r}, not as text. Put it in quotes."
            )
