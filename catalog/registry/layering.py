"""Adds layers of roots and entries to the catalogs: all of a layer, or none of it."""

import warnings
from collections.abc import Iterable

from catalog.config.declarations import Declaration, Layer
from catalog.config.entry import Entry, Source
from catalog.config.linking import link
from catalog.config.schema import RootSpec
from catalog.errors import ConfigError, abridge
from catalog.plugins import EVALUATORS, FORMATS, MAPPERS
from catalog.registry.catalogs import DatasetCatalog, MetadataCatalog
from catalog.registry.metadata import EntryMetadata, metadata_of
from catalog.registry.opened import Opener

_roots: dict[str, RootSpec] = {}
_declared: dict[str, Declaration] = {}
#: Every linked entry, also one that yielded its name, since others may derive from it.
linked: dict[str, Entry] = {}


def is_ours(name: str) -> bool:
    return name in DatasetCatalog and isinstance(DatasetCatalog[name], Opener)


def add_layers(layers: Iterable[Layer], *, at_import: bool = False) -> None:
    """At import, a name that other code holds stays theirs, and no plug-in is known yet."""
    roots, declared = dict(_roots), dict(_declared)
    added: dict[str, Declaration] = {}
    yielded = []
    for layer in layers:
        _add_roots(layer, roots)
        for new in layer.entries:
            old = declared.get(new.name) if new.name in added or is_ours(new.name) else None
            is_theirs = new.name in DatasetCatalog and not is_ours(new.name)
            if is_theirs and at_import and not new.spec.override:
                yielded.append(new.name)
            elif (is_theirs or old not in (None, new)) and not new.spec.override:
                raise ConfigError(
                    f"{new.where}: the name is already registered by "
                    f"{old.origin if old else 'other code'}. "
                    "Choose another, or replace that one with `override: true`."
                )
            else:
                added[new.name] = new
            declared[new.name] = new

    entries = link(declared, roots)
    if not at_import:
        for name in added:
            check_plugins(entries[name])

    _roots.update(roots)
    _declared.update(declared)
    linked.update(entries)
    for name, entry in entries.items():
        if name in added or is_ours(name):
            _publish(entry)
    if yielded:
        warnings.warn(
            f"catalog: other code has already registered {abridge(yielded, 10)}; keeping theirs.",
            stacklevel=2,
        )


def check_plugins(entry: Entry) -> None:
    """Refuse an entry that names a format, mapper or evaluator which nobody has registered."""
    if isinstance(entry.data, Source):
        FORMATS.check(entry.data.format, entry.where)
    if "type" in entry.mapper:
        MAPPERS.check(entry.mapper["type"], entry.where)
    if entry.evaluator:
        EVALUATORS.check(entry.evaluator, entry.where)


def _add_roots(layer: Layer, roots: dict[str, RootSpec]) -> None:
    for name, root in layer.roots.items():
        old = roots.get(name, root)
        if (old.env, old.default) != (root.env, root.default) and not root.override:
            raise ConfigError(
                f'{layer.origin}: the root "{name}" is already defined otherwise, and all files '
                "share root names. Choose another, or replace it with `override: true`."
            )
        roots[name] = root


def _publish(entry: Entry) -> None:
    name, opener = entry.name, Opener(entry)
    known = MetadataCatalog.data.get(name)
    if DatasetCatalog.data.get(name) == opener and isinstance(known, EntryMetadata):
        return
    metadata = metadata_of(entry)
    # detectron2 users may set facts before they register a name.
    if known is not None and name not in DatasetCatalog and not isinstance(known, EntryMetadata):
        metadata.set(**{k: v for k, v in known.as_dict().items() if not hasattr(metadata, k)})
    DatasetCatalog[name] = opener
    MetadataCatalog[name] = metadata
