"""What a format is, and the resolved files and class names that it is given to read."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from catalog.config.entry import Entry, Source, entry_context, members_of
from catalog.config.plugins import FORMATS
from catalog.core.errors import ConfigError, suggest
from catalog.formats.classes import Classes, declared_classes
from catalog.storage.cache import Rows
from catalog.storage.paths import fetch_needs, local_files, needs_of, require_path

#: These formats never hold images themselves, only their paths.
_NAME_IMAGES = ("coco", "csv", "json", "karpathy")


_KEYS = ("files", "images", "features", "split", "classes", "header", "encoding")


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


@dataclass(frozen=True, kw_only=True)
class Format:
    """A plain function, as users register, is a Format with these defaults."""

    read: Callable[[SourceFiles], Rows]
    #: Raise it when code that `read` calls changes the rows, so that old tables are not served.
    version: int = 1
    needs: tuple[str, ...] = ()
    takes: tuple[str, ...] = _KEYS
    #: Each option's type. None admits anything.
    options: dict[str, type] | None = None
    #: The classes of a source that declares none.
    find_classes: Callable[[SourceFiles], Classes | None] | None = None
    #: A digest of what the rows depend on beyond `files`. It joins cache key and fingerprint.
    survey: Callable[[SourceFiles], str] | None = None
    #: Whether `read` applies `columns` itself, so that its table's names are the fields.
    names_fields: bool = False
    #: Leads from a source's file to the plain tar file into which the rows point.
    archive_of: Callable[[Path], Path] | None = None
    #: For a format with several layouts: the one that a source has, and what that one reads.
    choose: "Callable[[SourceFiles], tuple[Format, SourceFiles]] | None" = None

    def classes_of(self, source: SourceFiles) -> Classes | None:
        kind, source = self.settled(source)
        return kind.find_classes(source) if kind.find_classes else None

    def settled(self, source: SourceFiles) -> "tuple[Format, SourceFiles]":
        return self.choose(source) if self.choose else (self, source)

    def check(self, source: Source) -> None:
        """A key that the reader would ignore is a mistake."""
        for key in _KEYS:
            is_given = getattr(source, key) not in (None, ())
            if key in self.needs and not is_given:
                raise ConfigError(f"the format {source.format} needs `{key}`.")
            if is_given and key not in self.needs + self.takes:
                raise ConfigError(f"the format {source.format} takes no `{key}`. Remove it.")
        if self.options is None:
            return
        for name, value in source.options.items():
            if name not in self.options:
                hint = suggest(name, self.options) or "Remove it."
                raise ConfigError(f'the format {source.format} has no option "{name}". {hint}')
            if type(value) is not (kind := self.options[name]):
                raise ConfigError(f"options.{name} must be of type {kind.__name__}, not {value!r}.")


def class_names(entry: Entry) -> list[str] | None:
    """In the order of their ids. None if it has no classes, or its members disagree on them."""
    if "thing_classes" in entry.metadata:
        return list(entry.metadata["thing_classes"])
    if isinstance(entry.data, Source):
        return _of_source(entry, entry.data)
    first, *others = map(class_names, members_of(entry.data))
    return first if all(other == first for other in others) else None


def _of_source(entry: Entry, source: Source) -> list[str] | None:
    classes = declared_classes(entry, source)
    kind = FORMATS.get(source.format, entry.where)
    if classes is None and getattr(kind, "find_classes", None):
        with entry_context(entry):
            kind.check(source)
        if source.images and not source.files:
            require_path(entry, source.root, source.images)
        files = resolve(entry, source)
        with entry_context(entry):
            classes = kind.classes_of(files)
    return list(classes.names) if classes else None
