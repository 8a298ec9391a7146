"""Lazy records, the views that select them, and the registry that names them."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from catalog.records.sequence import Records

__all__ = ["Records"]


def __getattr__(name: str) -> Any:
    """Import `Records` on first use. `import catalog` needs the registry, but not pyarrow."""
    if name != "Records":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from catalog.records.sequence import Records

    return Records
