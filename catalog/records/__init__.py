"""Lazy records, and views of them. A view is arithmetic on positions and copies nothing."""

from catalog.records.sequence import Records

__all__ = ["Records"]
