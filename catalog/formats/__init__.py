"""Reads a source's files into Arrow tables, with one module for each format.

base.py states a reader's contract, and config/formats.py lists the built-in formats.
"""

from catalog.formats.base import SourceFiles

__all__ = ["SourceFiles"]
