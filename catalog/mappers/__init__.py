"""Mappers turn records into tensors. One file a task."""

from catalog.mappers.base import Mapper
from catalog.mappers.classification import ClassificationMapper
from catalog.mappers.image_text import ImageTextMapper

__all__ = ["ClassificationMapper", "ImageTextMapper", "Mapper"]
