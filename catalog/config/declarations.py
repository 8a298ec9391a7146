"""Finds and reads the YAML files, and validates each root and entry for linking.py."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from typing import Any

from catalog.config.roots import at_home
from catalog.config.schema import VERSION, EntrySpec, FileSpec, RootSpec, convert
from catalog.config.yaml_text import read_yaml
from catalog.core.errors import ConfigError, error_context
from catalog.core.validation import plain

_CLASS_LISTS = ("thing_classes", "stuff_classes", "class_names")
_PACKAGE = Path(__file__).parent.parent


@dataclass(frozen=True)
class Declaration:
    """An entry as it was written, which refers to its root and members only by name."""

    name: str
    spec: EntrySpec
    folder: Path  #: The base folder for relative paths, if the entry names no root.
    origin: str = field(compare=False)  #: The YAML file or "catalog.register", for errors.

    @property
    def where(self) -> str:
        return f'{self.origin}: entry "{self.name}"'


@dataclass(frozen=True)
class Layer:
    """What one YAML file, or one call of `catalog.register`, declares."""

    origin: str
    roots: dict[str, RootSpec]
    entries: list[Declaration]


def read_layer(path: Path) -> Layer:
    data = read_yaml(at_home(path).absolute()) or {}
    path = at_home(path).resolve()
    # Check `version` first, or the keys of a newer file format would be reported as mistakes.
    version = data.get("version") if isinstance(data, dict) else None
    if type(version) is int and version != VERSION:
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
    """Turn a `catalog.register(name, **keys)` call into a `Layer` with one entry.

    Relative paths resolve against the current directory, since there is no YAML file.
    """
    origin = "catalog.register"
    with error_context(f'{origin}: entry "{name}"', ConfigError):
        data = plain(keys)
    return Layer(origin, {}, [_declare(name, data, Path.cwd(), origin)])


def yaml_files() -> Iterator[Path]:
    """The files to load: the built-in one, those of installed packages, those in CATALOG_PATH."""
    # A wheel holds the file inside the package; a checkout keeps it at the top level.
    packaged = _PACKAGE / "datasets.yaml"
    yield packaged if packaged.exists() else _PACKAGE.parent / "datasets.yaml"
    for point in sorted(entry_points(group="catalog.datasets"), key=lambda point: point.name):
        yield from _files_of(point)
    for item in filter(None, os.environ.get("CATALOG_PATH", "").split(os.pathsep)):
        yield from _files_at(at_home(item), "CATALOG_PATH")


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


def _files_of(point: EntryPoint) -> Iterator[Path]:
    """The YAML files of an entry point: a path, a list of paths, a function, or a package."""
    origin = f'The entry point "{point.name} = {point.value}"'
    try:
        target = point.load()
        target = target() if callable(target) else getattr(target, "__path__", target)
        paths = [Path(target)] if isinstance(target, str | Path) else [*map(Path, target)]
    except Exception as error:
        raise ConfigError(
            f"{origin} gave no YAML path: {error!r}. Mend or uninstall its package."
        ) from error
    for path in paths:
        yield from _files_at(path, origin)


def _files_at(path: Path, origin: str) -> list[Path]:
    if path.is_dir():
        return sorted(
            file
            for file in path.iterdir()
            if file.suffix.lower() in {".yaml", ".yml"} and not file.name.startswith(".")
        )
    if not path.exists():
        raise ConfigError(f"{origin} names {path}, which does not exist. Correct or remove it.")
    return [path]
