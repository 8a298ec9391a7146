"""The `folder` format: images with a metadata table, with caption files, or in class folders."""

from dataclasses import replace
from pathlib import Path

from catalog.config.source_files import SourceFiles
from catalog.errors import DataError, require_choice
from catalog.formats.caption_files import CAPTION_FILES, has_caption_files
from catalog.formats.class_folders import CLASS_FOLDERS
from catalog.formats.format import Format
from catalog.plugins import FORMATS

_TABLES = {"csv": "csv", "tsv": "csv", "jsonl": "json", "json": "json", "parquet": "parquet"}


def _choose(source: SourceFiles) -> tuple[Format, SourceFiles]:
    if "layout" in source.options:
        layout = require_choice(
            "layout", source.options["layout"], ("table", "captions", "classes")
        )
    elif source.classes and not source.columns:
        layout = "classes"
    elif metadata_tables(source.images):
        layout = "table"
    else:
        layout = "captions" if has_caption_files(source.images) else "classes"
    if layout != "table":
        return CAPTION_FILES if layout == "captions" else CLASS_FOLDERS, source
    if len(tables := metadata_tables(source.images)) != 1:
        raise DataError(
            f"{source.images} must hold one metadata table, such as metadata.csv, but holds "
            f"{len(tables)}. Or name the table under `files`, with its own `format`."
        )
    reader = FORMATS.get(_TABLES[tables[0].suffix[1:].lower()], str(tables[0]))
    return reader, replace(source, files=tuple(tables))


def metadata_tables(folder: Path) -> list[Path]:
    # Asked for by name, since listing a folder of a million images takes a second.
    names = (f"metadata.{suffix}" for suffix in _TABLES)
    spelled = (folder / spell(n) for n in names for spell in (str.upper, str.capitalize, str.lower))
    return [*{path.name.lower(): path for path in spelled if path.is_file()}.values()]


FOLDER = replace(
    CLASS_FOLDERS,
    needs=("images",),
    takes=("classes", "encoding"),
    options={"layout": str, "lines": bool, "skip_unlisted": bool},
    choose=_choose,
)
