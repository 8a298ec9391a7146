"""What needs detectron2: a trainer, its configuration, and factories for LazyConfig."""

from catalog.core.extras import MissingExtraError
from catalog.records.catalogs import HAS_DETECTRON2

if not HAS_DETECTRON2:
    raise MissingExtraError(
        "catalog.d2 needs detectron2, which is not on PyPI. "
        "Install it with: conda install -c conda-forge detectron2"
    )

from catalog.integrations.detectron2 import (
    CatalogTrainer,
    add_catalog_config,
    build_test_loader,
    build_train_loader,
    launch,
)

__all__ = [
    "CatalogTrainer",
    "add_catalog_config",
    "build_test_loader",
    "build_train_loader",
    "launch",
]
