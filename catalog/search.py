"""AutoDL's three loaders for architecture search."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any, NamedTuple

from catalog.build import build_loader
from catalog.config.entry import Entry, Subset
from catalog.config.linking import merge_mapper
from catalog.config.roots import Root, RootedPath
from catalog.errors import ConfigError, DataError, require_choice
from catalog.registry.access import entry_of
from catalog.registry.opened import Opener

if TYPE_CHECKING:
    from catalog.loading import Loader


class _Parts(NamedTuple):
    train: str
    valid: str
    rival: str  #: The other subset of the validation part's source.


_PARTS = {
    "cifar10": _Parts("cifar10_search_train", "cifar10_search_valid", "cifar10_search_train"),
    "cifar100": _Parts("cifar100_train", "cifar100_search_valid", "cifar100_search_test"),
    "imagenet16_120": _Parts(
        "imagenet16_120_train", "imagenet16_120_search_valid", "imagenet16_120_search_test"
    ),
    "demo_classes": _Parts(
        "demo_classes_search_train", "demo_classes_search_valid", "demo_classes_search_train"
    ),
}


def build_search_loaders(
    name: str,
    *,
    batch_size: int | Sequence[int],
    splits: str | os.PathLike[str] | None = None,
    **options: Any,
) -> tuple[Loader, Loader, Loader]:
    """The search, training and validation loaders. All shuffle and keep partial batches.

    Args:
        name: "cifar10", "cifar100", "imagenet16_120" (or "ImageNet16-120") or "demo_classes".
        batch_size: One number, or a pair whose second is for the validation loader.
        splits: The folder of the split files. Default: nas-benchmark below DATASET.
        options: Options for `build_loader`, such as `cutout`, `device` or `seed`.
    """
    from catalog.loading.assembly import pair

    family = require_choice("search dataset", str(name).replace("-", "_"), _PARTS)
    sizes = list(batch_size) if isinstance(batch_size, Sequence) else [batch_size] * 2
    if len(sizes) != 2:
        raise ConfigError(f"batch_size must be one number or a pair, not {batch_size!r}.")
    if callable(options.get("mapper")):
        raise ConfigError(
            "one mapper object cannot serve both training and validation. "
            "Pass options, or the name of a registered mapper."
        )
    train, valid, rival = (_entry(part, splits) for part in _PARTS[family])
    _require_disjoint(valid, rival)

    options = {"train": True, "drop_last": False} | options
    training = build_loader(train, batch_size=sizes[0], **options)
    # Ordered and resumed as in training, but mapped as in evaluation.
    options["mapper"] = merge_mapper({"train": False}, options.get("mapper"))
    validation = build_loader(valid, batch_size=sizes[1], **options)
    return pair(training, validation), training, validation


def _entry(name: str, splits: str | os.PathLike[str] | None) -> Entry:
    entry = entry_of(name)
    data = entry.data
    if splits is None or not isinstance(data, Subset) or not isinstance(data.indices, RootedPath):
        return entry
    moved = RootedPath(Root(str(Path(splits).absolute())), PurePosixPath(data.indices.path).name)
    return replace(entry, data=replace(data, indices=moved))


def _require_disjoint(one: Entry, other: Entry) -> None:
    import numpy as np

    parts = [Opener(entry)() for entry in (one, other)]
    keys = np.concatenate([part.select(np.arange(len(part))).image_keys() for part in parts])
    if repeats := len(keys) - len(np.unique(keys)):
        indices = one.data.indices if isinstance(one.data, Subset) else None
        origin = indices() if isinstance(indices, RootedPath) else one.where
        raise DataError(
            f"{one.name} and {other.name} overlap: {repeats:,} of their indexes in {origin} are "
            "repeats. They must be disjoint; restore the published split file."
        )
