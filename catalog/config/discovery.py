"""Finds the YAML files that `import catalog` reads. The working directory is never searched."""

import os
from collections.abc import Iterator
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path

from catalog.config.roots import at_home
from catalog.errors import ConfigError

_PACKAGE = Path(__file__).parent.parent


def yaml_files() -> Iterator[Path]:
    """The built-in file, those of installed packages, then those in CATALOG_PATH."""
    # A wheel holds the file inside the package; a checkout keeps it at the top level.
    packaged = _PACKAGE / "datasets.yaml"
    yield packaged if packaged.exists() else _PACKAGE.parent / "datasets.yaml"
    for point in sorted(entry_points(group="catalog.datasets"), key=lambda point: point.name):
        yield from _files_of(point)
    for item in filter(None, os.environ.get("CATALOG_PATH", "").split(os.pathsep)):
        yield from _files_at(at_home(item), "CATALOG_PATH")


def _files_of(point: EntryPoint) -> Iterator[Path]:
    """An entry point is a path, a list of paths, a function that gives either, or a package."""
    origin = f'The entry point "{point.name} = {point.value}"'
    try:
        target = point.load()
        target = target() if callable(target) else getattr(target, "__path__", target)
        paths = [Path(p) for p in ([target] if isinstance(target, str | Path) else target)]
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
