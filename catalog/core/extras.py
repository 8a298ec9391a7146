"""Optional dependencies, imported on first use."""

import importlib
from types import ModuleType

from catalog.core.errors import CatalogError


class MissingExtraError(CatalogError, ImportError):
    """An optional dependency is not installed."""


def import_extra(module: str, *, extra: str, purpose: str) -> ModuleType:
    """Import `module`. If it is missing, raise an error that names the pip extra to install."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f'{purpose} needs the package "{error.name}", which comes with the extra "{extra}". '
            f'In a checkout of catalog, run: pip install ".[{extra}]"'
        ) from error
