"""Turns a sample's members into a row such as a JSON table has."""

import json
from typing import Any, BinaryIO

from catalog.config.source_files import SourceFiles
from catalog.errors import DataError
from catalog.formats.tables.roles import candidates
from catalog.formats.tables.text import captions_in, decode_text
from catalog.formats.webdataset.members import Member, Sample
from catalog.storage.image_tree import SUFFIXES

#: The members that give a field unless `columns` names another.
_USUAL = {"caption": (".txt", ".text", ".caption"), "class_id": (".cls",), "image": SUFFIXES}


def member_for(field: str, sample: Sample, source: SourceFiles) -> Member | None:
    if field in source.columns:
        return sample.get((source.columns[field] or "").lower().lstrip("."))
    taken = source.columns.values()
    usual = _USUAL.get(field, ())
    found = [name for name in sample if f".{name}".endswith(usual) and name not in taken]
    if len(found) > 1:
        raise DataError(
            f"each of {[sample[name].name for name in found]} could be the {field}. "
            f"Choose one, as in `columns: {{{field}: {found[0]}}}`."
        )
    return sample[found[0]] if found else None


def row_of(key: str, sample: Sample, file: BinaryIO, source: SourceFiles) -> dict[str, Any]:
    """The keys of its .json member, and the fields that other members give, which prevail."""
    row = _json(sample["json"], file, source) if "json" in sample else {}
    for field in dict.fromkeys(("caption", "class_id", *source.columns)):
        if field != "image" and (member := member_for(field, sample, source)):
            for rival in {[*row][n] for n in candidates(field, [*row], source.columns)}:
                del row[rival]
            row[source.columns.get(field) or field] = _value(field, member, file, source)
    if "image_id" not in source.columns and not candidates("image_id", [*row], {}):
        row["image_id"] = key
    return row


def _value(field: str, member: Member, file: BinaryIO, source: SourceFiles) -> Any:
    text = decode_text(member.content(file), source.encoding, member.name)
    if field == "caption":
        return captions_in(text, by_line=source.options.get("lines", False))
    return text.strip()


def _json(member: Member, file: BinaryIO, source: SourceFiles) -> dict[str, Any]:
    try:
        row = json.loads(decode_text(member.content(file), source.encoding, member.name))
    except (ValueError, RecursionError) as error:
        raise DataError(f"{member.name!r} is not JSON: {error}. Write it again.") from None
    return row if isinstance(row, dict) else {"json": row}
