"""Proposes the entry for a path, and checks it by opening the data."""

from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any

from catalog.commands.add.recognition import Head, guess_columns, read_head, recognise
from catalog.config.declarations import layer_of_one
from catalog.config.formats import format_spec
from catalog.config.linking import link
from catalog.config.roots import to_posix
from catalog.core.errors import ConfigError
from catalog.formats.folder import metadata_tables
from catalog.records.opened import Opener
from catalog.records.registry import check_plugins
from catalog.records.sequence import Records
from catalog.storage.image_tree import is_image_name

#: Record field -> the evaluator to propose. The first field that the records have wins.
_EVALUATORS = {"question": "vqa", "captions": "retrieval", "class_id": "classification"}


@dataclass(frozen=True, kw_only=True)
class Hints:
    """What the user gave on the command line. No guess overrides it."""

    role: str = "eval"
    images: Path | None = None
    features: Path | None = None
    split: str | None = None
    encoding: str | None = None
    columns: dict[str, str | None] = field(default_factory=dict)
    csv_options: dict[str, str] = field(default_factory=dict)  #: `separator` and `quote`.


def propose(name: str, path: Path, hints: Hints) -> tuple[dict[str, Any], Records]:
    """Return the new entry's YAML keys, with absolute paths, and its records. Register nothing."""
    # Declaring a dummy entry validates the name and the encoding before any file is read.
    layer_of_one(name, {"source": {"format": "csv", "encoding": hints.encoding}})
    keys: dict[str, Any] = {"source": _source(name, path, hints), "role": hints.role}
    records = _open(name, keys)
    evaluator = next((tag for key, tag in _EVALUATORS.items() if key in records[0]), None)
    if evaluator:
        keys["evaluator"] = evaluator
    if "video_id" in records[0]:
        keys["mapper"] = "video_text"
    return keys | {"expect": len(records)}, records


def _source(name: str, path: Path, hints: Hints) -> dict[str, Any]:
    source, first = recognise(path, hints.split, hints.encoding)
    tables = metadata_tables(first) if first.is_dir() else []
    if tables:  # Use the folder's metadata table as the source, so its columns get guessed too.
        table, first = recognise(tables[0], None, hints.encoding)
        source = table | {"images": source["images"]}
    head = read_head(source["format"], first, hints.encoding, hints.csv_options)
    source |= head.keys
    spec = format_spec(source["format"])
    if "split" in spec.needs:
        if hints.split is None:
            raise ConfigError(f"{first} holds several splits. Choose one, as in --split test.")
        source["split"] = hints.split
    elif hints.split and not path.is_dir():
        raise ConfigError("--split goes with a Karpathy file or a folder of splits only.")
    columns = guess_columns(head.rows, hints.columns) if spec.is_table else hints.columns
    rest = {
        "images": hints.images or source.get("images") or _find_images(first.parent, head),
        "features": hints.features,
        "encoding": hints.encoding,
        "columns": columns,
        "options": hints.csv_options,
    }
    source |= {key: str(v) if isinstance(v, Path) else v for key, v in rest.items() if v}
    if columns.get("class_name"):
        source["classes"] = _class_names(name, source)
    return source


def _find_images(folder: Path, head: Head) -> Path | None:
    """Search `folder` and nearby folders for the images that the table's first rows name.

    Return `folder` if the images are not found, and None if the rows name no images.
    """
    names = [to_posix(v.strip()) for row in head.rows[:5] for v in row.values() if is_image_name(v)]
    near = ("*/", "*/*/", "../", "../*/")
    for place in chain([folder], chain.from_iterable(sorted(folder.glob(p)) for p in near)):
        try:
            if any((place / name.partition("#")[0]).is_file() for name in names):
                return place if ".." not in place.parts else place.resolve()
        except OSError:  # A neighbouring folder that we may not read.
            continue
    return folder if names else None


def _class_names(name: str, source: dict[str, Any]) -> list[str]:
    """Return the `class_name` column's distinct values, by opening that column as captions."""
    columns = source["columns"] | {"caption": source["columns"]["class_name"], "class_name": None}
    shards = _open(name, {"source": source | {"columns": columns}}).shards
    chunks = (chunk for shard in shards for chunk in shard.column("caption").chunks)
    return sorted({text.strip() for chunk in chunks for text in chunk.flatten().unique().tolist()})


def _open(name: str, keys: dict[str, Any]) -> Records:
    [declaration] = layer_of_one(name, keys).entries
    entry = link({name: declaration}, {})[name]
    check_plugins(entry)
    return Opener(entry)()
