"""The one read path: Arrow files are mapped in place, and any other source is indexed once."""

import inspect
from collections.abc import Callable
from pathlib import Path

import pyarrow as pa

from catalog.config.entry import Entry, Source
from catalog.config.files import find_files
from catalog.errors import ConfigError, DataError
from catalog.formats.columns import is_text, match_columns
from catalog.formats.packed import SIZE_COLUMNS, read_label
from catalog.formats.source_files import SourceFiles
from catalog.plugins import FORMATS
from catalog.storage.cache import Rows, cached_table
from catalog.storage.identity import stamp
from catalog.storage.ipc import MappedFile
from catalog.storage.pixels import pixel_size
from catalog.storage.shard import Shard


def open_shards(entry: Entry, source: Source) -> list[Shard]:
    read = FORMATS.get(source.format, entry.where)
    paths = tuple(find_files(entry, source.root, source.files))
    files = SourceFiles(paths, source.root.join(source.images or ""), source.split, source.options)
    shards: list[Shard] = []
    try:
        if source.format == "arrow":
            if source.split or source.options:
                raise ConfigError("the format arrow takes neither `split` nor `options`.")
            for path in paths:
                shards.append(_shard(entry.name, source, files, read(path), (path,), shards))
        else:
            index = MappedFile(_index(entry.name, source.format, files, read))
            shards.append(_shard(entry.name, source, files, index, paths, shards))
    except DataError as error:
        raise DataError(f"{entry.name}: {error}") from error.__cause__
    except ConfigError as error:
        raise ConfigError(f"{entry.where}: {error}") from None
    return shards


def _index(name: str, kind: str, files: SourceFiles, read: Callable[[SourceFiles], Rows]) -> Path:
    stamps = [(path.resolve(), stamp(path)) for path in files.files]
    # The demo reads no folder, so one table serves every installation.
    folder = None if kind == "demo" else files.images
    key = [kind, _code_of(read), stamps, folder, files.split, files.options]
    return cached_table(key, lambda: read(files), f"Indexing {name}")


def _code_of(read: Callable[..., object]) -> str:
    """Part of the cache key, so that editing a format does not serve its old tables."""
    try:
        return inspect.getsource(read)
    except (OSError, TypeError):  # Typed at a prompt, or no plain function.
        code = getattr(read, "__code__", None)
        return repr(code and (code.co_code, code.co_consts, code.co_names))


def _shard(
    name: str,
    source: Source,
    files: SourceFiles,
    file: MappedFile,
    origins: tuple[Path, ...],
    earlier: list[Shard],
) -> Shard:
    table = file.table()
    in_place = source.format == "arrow"
    try:
        label = read_label(table.schema)
        given = {name: name for name in (label.fields if label else ())} | source.columns
        required = ("image", "caption") if in_place and not label else ()
        # Writers give an empty table's columns any type, or none at all.
        columns = (
            match_columns(table.schema, given, required, keep_others=not in_place)
            if table.num_rows
            else {}
        )
    except DataError as error:
        raise DataError(f"cannot use {next(iter(origins), 'its table')}: {error}") from None
    image_type = table.schema.field(columns["image"]).type if "image" in columns else pa.binary()
    ready = pixel_size(image_type)
    has_sizes = ready and set(SIZE_COLUMNS) <= set(table.column_names)
    shard = Shard(
        dataset=name,
        number=len(earlier),
        first_row=earlier[-1].first_row + earlier[-1].table.num_rows if earlier else 0,
        path=file.path,
        origins=origins,
        variant=_variant(source),
        columns=columns,
        images=files.images if is_text(image_type) else None,
        numbered_ids=label.numbered_ids if label else in_place,
        pixel_size=ready,
        size_columns=SIZE_COLUMNS if has_sizes else (),
    )
    shard.attach(table)
    return shard


def _variant(source: Source) -> str:
    settings = {"split": source.split} | source.columns | source.options
    return ",".join([source.format, *(f"{k}={v}" for k, v in sorted(settings.items()) if v)])
