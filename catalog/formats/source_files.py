"""What a format is given to read."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class SourceFiles:
    """An entry's `source`, with its root and patterns resolved. Every file exists."""

    files: tuple[Path, ...]
    images: Path  #: Where relative image paths start: the `images` folder, else the root.
    split: str | None
    options: dict[str, Any]
