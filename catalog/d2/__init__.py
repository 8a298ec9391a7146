"""What needs detectron2: a trainer, its configuration, and factories for LazyConfig."""

from catalog.extras import MissingExtraError
from catalog.registry.catalogs import HAS_DETECTRON2

if not HAS_DETECTRON2:
    raise MissingExtraError(
        "catalog.d2 needs detectron2, which is not on PyPI. "
        "Install it with: conda install -c conda-forge detectron2"
    )

from catalog.d2.config import add_catalog_config
from catalog.d2.factories import build_test_loader, build_train_loader
from catalog.d2.launch import launch
from catalog.d2.trainer import CatalogTrainer

__all__ = [
    "CatalogTrainer",
    "add_catalog_config",
    "build_test_loader",
    "build_train_loader",
    "launch",
]
