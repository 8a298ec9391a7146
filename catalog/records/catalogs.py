"""`DatasetCatalog` and `MetadataCatalog`: detectron2's if it is installed, else our stand-ins."""

from importlib.util import find_spec
from typing import TYPE_CHECKING

from catalog.records import standalone

__all__ = ["HAS_DETECTRON2", "DatasetCatalog", "Metadata", "MetadataCatalog"]

# A plain folder named detectron2, such as a git clone beside the script, has no `origin`.
HAS_DETECTRON2 = getattr(find_spec("detectron2"), "origin", None) is not None

if not TYPE_CHECKING and HAS_DETECTRON2:
    from detectron2.data.catalog import DatasetCatalog, Metadata, MetadataCatalog
else:
    DatasetCatalog = standalone.DatasetCatalog()
    MetadataCatalog = standalone.MetadataCatalog()
    Metadata = standalone.Metadata
