"""From a source's files to shards. One file a format."""

from catalog.config.source_files import SourceFiles

__all__ = ["SourceFiles"]
