"""Loaders as detectron2's trainers want them. LazyConfig can call these directly."""

from collections.abc import Mapping, Sequence
from typing import Any

from catalog.build import build_loader
from catalog.config.typed import plain
from catalog.errors import ConfigError, require_count
from catalog.loading import Loader
from catalog.loading.machine import place_in_world
from catalog.registry.access import register


def build_train_loader(
    names: str | Sequence[str] | Mapping[str, str],
    *,
    total_batch_size: int | Mapping[str, int],
    collate: bool = False,
    **options: Any,
) -> Loader:
    """An endless training loader. A list of names is concatenated; a mapping is a joint loader.

    Args:
        total_batch_size: Over all ranks, as SOLVER.IMS_PER_BATCH is.
        options: Options for `catalog.build_loader`.
    """
    _, ranks = place_in_world(options.get("rank"), options.get("world_size"))
    batch_size: int | dict[str, int]
    if isinstance(total_batch_size, Mapping):
        batch_size = {key: _share(size, ranks) for key, size in total_batch_size.items()}
    else:
        batch_size = _share(total_batch_size, ranks)
    options = {"train": True, "infinite": True} | _plain_options(options)
    return build_loader(_one_name(names), batch_size=batch_size, collate=collate, **options)


def build_test_loader(
    name: str, *, batch_size: int = 64, collate: bool = False, **options: Any
) -> Loader:
    """This rank's share of `name`, in order and without augmentation."""
    options = {"train": False} | _plain_options(options)
    return build_loader(name, batch_size=batch_size, collate=collate, **options)


def _one_name(names: str | Sequence[str] | Mapping[str, str]) -> str | Mapping[str, str]:
    if isinstance(names, str | Mapping):
        return names
    if len(names) == 1:
        return names[0]
    register(name := "+".join(names), concat=names)
    return name


def _share(total: int, ranks: int) -> int:
    if require_count("total_batch_size", total, 1) % ranks:
        raise ConfigError(
            f"a total batch of {total} cannot be split among {ranks} ranks. Change it."
        )
    return total // ranks


def _plain_options(options: dict[str, Any]) -> dict[str, Any]:
    """LazyConfig hands over its own kinds of list and dict."""
    return {key: value if callable(value) else plain(value) for key, value in options.items()}
