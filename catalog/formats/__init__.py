"""From a source's files to shards. One file a format."""

from catalog.formats.base import SourceFiles

__all__ = ["SourceFiles"]
