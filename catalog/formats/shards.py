"""The one read path: Arrow files are mapped in place, and any other source is indexed once."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import pyarrow as pa

from catalog.config.entry import Entry, Source, entry_context
from catalog.config.plugins import FORMATS
from catalog.core.errors import ConfigError, DataError, error_context
from catalog.core.rng import derive
from catalog.formats.arrow import SIZE_COLUMNS, read_label
from catalog.formats.base import Format, SourceFiles, resolve
from catalog.formats.columns import is_text, match_columns
from catalog.parallel.retry import retrying
from catalog.storage.archives import Archives
from catalog.storage.cache import CacheLabel, cached_table
from catalog.storage.checksums import stamp
from catalog.storage.ipc import MappedFile, pixel_size
from catalog.storage.paths import require_path
from catalog.storage.shard import FIRST_ROW, Shard


def open_shards(entry: Entry, source: Source) -> list[Shard]:
    plugin = FORMATS.get(source.format, entry.where)
    kind = plugin if isinstance(plugin, Format) else Format(read=plugin)
    with entry_context(entry):
        kind.check(source)
    if source.images and kind.survey:
        require_path(entry, source.root, source.images)
    files = resolve(entry, source)

    def open_files() -> list[Shard]:
        if source.format == "arrow":
            return _open_in_place(entry.name, source, files, plugin)
        return [_open_indexed(entry.name, source, files, kind)]

    with entry_context(entry):
        return retrying(open_files, lambda: entry.name)


def _open_in_place(
    name: str, source: Source, files: SourceFiles, read: Callable[[Path], MappedFile]
) -> list[Shard]:
    if source.split or source.options or source.encoding or source.header is not None:
        raise ConfigError(
            "the format arrow takes neither `split` nor `options`, `header` or `encoding`."
        )
    shards = _Shards(name, source, files, source.columns, _variant(source))
    opened: list[Shard] = []
    for path in files.files:
        opened.append(shards.make(read(path), (path,), opened))
    return opened


def _open_indexed(name: str, source: Source, files: SourceFiles, kind: Format) -> Shard:
    kind, files = kind.settled(files)
    if files.classes is None and kind.find_classes:
        files = replace(files, classes=kind.find_classes(files))
    variant = _variant(
        source,
        classes=files.classes and derive(*files.classes.labels),
        found=kind.survey and kind.survey(files),
        clips=files.features is not None,
        # An empty option, such as `quote`, changes a table's rows as much as any other.
        empty=kind.names_fields and sorted(k for k, v in source.options.items() if v == ""),
    )
    stamps = [(path.resolve(), stamp(path)) for path in files.files]
    # The demo reads no folder, so one table serves every installation.
    folder = None if source.format == "demo" else files.images
    names = files.classes and files.classes.names
    key = [variant, kind.version, _code_of(kind.read), stamps, folder, files.options, names]
    index = MappedFile(cached_table(key, lambda: kind.read(files), CacheLabel("index", name)))
    columns = {} if kind.names_fields else source.columns
    archives = Archives(map(kind.archive_of, files.files)) if kind.archive_of else None
    return _Shards(name, source, files, columns, variant, archives).make(index, files.files, [])


def _code_of(read: Callable[..., object]) -> str:
    """Part of the cache key, so that editing a format does not serve its old tables."""
    try:
        return inspect.getsource(read)
    except (OSError, TypeError):  # Typed at a prompt, or no plain function.
        code = getattr(read, "__code__", None)
        return repr(code and (code.co_code, code.co_consts, code.co_names))


@dataclass(frozen=True)
class _Shards:
    """What the shards of one source have in common."""

    name: str
    source: Source
    files: SourceFiles
    columns: dict[str, str | None]
    variant: str
    archives: Archives | None = None

    def make(self, file: MappedFile, origins: tuple[Path, ...], earlier: list[Shard]) -> Shard:
        table = file.table()
        in_place = self.source.format == "arrow"
        with error_context(f"cannot use {next(iter(origins), 'its table')}", DataError):
            label = read_label(table.schema)
            given = {name: name for name in (label.fields if label else ())} | self.columns
            needed = ("image",) if "class_id" in given else ("image", "caption")
            required = needed if in_place and not label else ()
            # Writers give an empty table's columns any type, or none at all.
            columns = (
                match_columns(table.schema, given, required, keep_others=not in_place)
                if table.num_rows
                else {}
            )
        image = table.schema.field(columns["image"]).type if "image" in columns else pa.binary()
        names_images = is_text(image) and not self.archives
        if names_images and not self.source.images and (url := self.source.root.url):
            raise ConfigError(
                f"its rows hold image paths and its root, {url.public()}, is remote, so `images` "
                "must name the folder to fetch. Write `images: .` for the whole root."
            )
        ready = pixel_size(image)
        has_sizes = ready and set(SIZE_COLUMNS) <= set(table.column_names)
        shard = Shard(
            dataset=self.name,
            number=len(earlier),
            first_row=earlier[-1].first_row + earlier[-1].table.num_rows if earlier else 0,
            path=file.path,
            origins=origins,
            variant=self.variant,
            columns=columns,
            images=self.files.images if names_images else None,
            numbered_ids=label.numbered_ids if label else in_place,
            pixel_size=ready,
            size_columns=SIZE_COLUMNS if has_sizes else (),
            features=self.files.features,
            is_grouped=not in_place and FIRST_ROW in table.column_names,
            archives=self.archives,
        )
        shard.attach(table)
        return shard


def _variant(source: Source, **more: object) -> str:
    """Saved loader states depend on this text, so a setting at its default must add nothing."""
    text = {"encoding": source.encoding, "headless": source.header is False}
    columns = {field: name or "-" for field, name in source.columns.items()}
    settings = {"split": source.split} | text | more | columns | source.options
    return ",".join([source.format, *(f"{k}={v}" for k, v in sorted(settings.items()) if v)])
