"""A reader, with what else must be known about its format."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from catalog.config.class_lists import Classes
from catalog.config.entry import Source
from catalog.config.source_files import SourceFiles
from catalog.errors import ConfigError, suggest
from catalog.storage.cache import Rows

_KEYS = ("files", "images", "features", "split", "classes", "header", "encoding")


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
