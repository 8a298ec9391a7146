"""What a format is given to read."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from catalog.config.class_lists import Classes, declared_classes
from catalog.config.entry import Entry, Source
from catalog.config.files import fetch_needs, local_files, needs_of
from catalog.errors import ConfigError

#: These formats never hold images themselves, only their paths.
_NAME_IMAGES = ("coco", "csv", "json", "karpathy")


@dataclass(frozen=True)
class SourceFiles:
    """An entry's `source`, with its root and patterns resolved. Every file is on this machine."""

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
    require_image_folder(entry)
    # Together, for one check of free space. `declared_classes` fetches the file that it reads.
    fetch_needs(entry, [need for need in needs_of(entry) if need.kind != "file"])
    return SourceFiles(
        files=tuple(local_files(entry, source.root, source.files)),
        images=source.root.join(source.images or ""),
        split=source.split,
        options=source.options,
        columns=source.columns,
        features=source.root.join(source.features) if source.features else None,
        classes=declared_classes(entry, source),
        header=source.header is not False,
        encoding=source.encoding,
    )


def require_image_folder(entry: Entry) -> None:
    """Image paths start at the root by default, but a whole bucket is not fetched unasked."""
    source = entry.data
    if not isinstance(source, Source) or source.images or source.features:
        return
    if source.format in _NAME_IMAGES and (url := source.root.url):
        raise ConfigError(
            f"{entry.where}: its root, {url.public()}, is remote, so `images` must name the "
            "folder to fetch. Write `images: .` for the whole root."
        )
