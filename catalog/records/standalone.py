"""Stand-ins with the interface of detectron2's catalogs, used if detectron2 is not installed."""

import builtins
from collections import UserDict
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, Self, TypeVar

from catalog.core.errors import CatalogError, UnknownNameError, suggest

_Value = TypeVar("_Value")

_RENAMED = {
    "class_names": "thing_classes",
    "stuff_class_names": "stuff_classes",
    "dataset_id_to_contiguous_id": "thing_dataset_id_to_contiguous_id",
}


class ContractError(CatalogError, AssertionError):
    """Raised where detectron2 asserts, so that `except AssertionError` works here too."""


class Metadata(SimpleNamespace):
    """A dataset's metadata, as attributes. An attribute cannot be changed once it is set."""

    name: str = "N/A"

    def __getattr__(self, key: str) -> Any:
        if key in _RENAMED:
            return getattr(self, _RENAMED[key])
        raise AttributeError(f'The metadata of "{self.name}" has no "{key}".')

    def __setattr__(self, key: str, value: Any) -> None:
        key = _RENAMED.get(key, key)
        if not hasattr(self, key):
            super().__setattr__(key, value)
        elif (known := getattr(self, key)) != value:
            raise ContractError(
                f'"{key}" of "{self.name}" is {known!r}, and cannot be set to {value!r}.'
            )

    def as_dict(self) -> dict[str, Any]:
        return dict(vars(self))

    def set(self, **facts: Any) -> Self:
        for key, value in facts.items():
            setattr(self, key, value)
        return self

    def get(self, key: str, default: Any = None) -> Any:
        return getattr(self, key, default)


class _Catalog(UserDict[str, _Value]):
    def list(self) -> builtins.list[str]:
        return [*self]

    def remove(self, name: str) -> None:
        del self[name]

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(self)})"


class DatasetCatalog(_Catalog[Callable[[], Any]]):
    """Maps a dataset's name to a function that returns its records."""

    def register(self, name: str, func: Callable[[], Any]) -> None:
        if not callable(func):
            raise ContractError(f'"{name}" needs a function that returns its records.')
        if name in self:
            raise ContractError(f'The dataset "{name}" is already registered.')
        self[name] = func

    def get(self, name: str) -> Any:  # type: ignore[override]
        if name not in self:
            raise UnknownNameError(f'The dataset "{name}" is not registered. {suggest(name, self)}')
        return self[name]()


class MetadataCatalog(_Catalog[Metadata]):
    """Maps a dataset's name to its Metadata, which the first `get` creates."""

    def get(self, name: str) -> Metadata:  # type: ignore[override]
        if not name:
            raise ContractError("A dataset's name cannot be empty.")
        return self.setdefault(name, Metadata(name=name))
