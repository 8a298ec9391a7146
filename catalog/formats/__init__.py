"""From a source's files to shards. One file a format."""

from catalog.formats.source_files import SourceFiles

__all__ = ["SourceFiles"]
