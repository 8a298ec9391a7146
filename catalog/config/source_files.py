"""What a format is given to read."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from catalog.config.class_lists import Classes, declared_classes
from catalog.config.entry import Entry, Source
from catalog.config.files import find_files


@dataclass(frozen=True)
class SourceFiles:
    """An entry's `source`, with its root and patterns resolved. Every file exists."""

    files: tuple[Path, ...]
    images: Path  #: Where relative image paths start: the `images` folder, else the root.
    split: str | None
    options: dict[str, Any]
    columns: dict[str, str | None] = field(default_factory=dict)
    features: Path | None = None
    classes: Classes | None = None
    header: bool = True
    encoding: str | None = None


def resolve(entry: Entry, source: Source) -> SourceFiles:
    return SourceFiles(
        files=tuple(find_files(entry, source.root, source.files)),
        images=source.root.join(source.images or ""),
        split=source.split,
        options=source.options,
        columns=source.columns,
        features=source.root.join(source.features) if source.features else None,
        classes=declared_classes(entry, source),
        header=source.header is not False,
        encoding=source.encoding,
    )
