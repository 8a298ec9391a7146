"""An entry's class names, wherever they come from. Only asking for them reads files."""

from catalog.config.class_lists import declared_classes
from catalog.config.entry import Entry, Source, members_of, naming_entry
from catalog.config.files import require_path
from catalog.config.source_files import resolve
from catalog.plugins import FORMATS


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
        with naming_entry(entry):
            kind.check(source)
        if source.images and not source.files:
            require_path(entry, source.root, source.images)
        files = resolve(entry, source)
        with naming_entry(entry):
            classes = kind.classes_of(files)
    return list(classes.names) if classes else None
